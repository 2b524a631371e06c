"""Harbor environments of our own, and how files and connections get in and out of a sandbox.

A task's `network_mode` is `public` by default. `no-network` applies once the agent is installed. On
Docker, an `allowlist` uses Harbor's firewall. bubblewrap takes only an empty one, and refuses a
network that changes between steps.

`$JUDGE_URL` and the gateway work in every mode. Except on bubblewrap, they need `python3` in the
image. Without it, only the task's artifact is graded.

On a task with no network, the agent's installer has one on bubblewrap, and on Docker if the task
has no Compose file. Elsewhere, put the agent in the image, and give
`--agent-arg skip_install=true`.

Harbor's `cpus`, `memory_mb`, `gpus` and `gpu_types` under `[environment]` size the sandbox.
Override them as in `--env-arg override_cpus=2`. GPUs on Docker need NVIDIA's container toolkit.
Docker ignores `gpu_types`, and a Compose sidecar asks for its own GPU, under
`deploy.resources.reservations.devices`.

A cloud sandbox is taken down if its runner dies, but not if the runner's whole machine does. Its
scorer runs on your machine, in bubblewrap or else Docker.
"""
