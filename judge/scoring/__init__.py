"""Runs a task's scorer in a process of its own, in a sandbox whenever the agent was in one.

`grade(path)` returns a dict:

- `reward`: a finite number. NaN or a boolean gives a null score.
- `reason` (optional): text for the agent.
- `valid` (optional): false if the submission breaks the task's rules. By default, a zero with a
  reason is invalid, unless the task has a `success_threshold`.
- Any other key goes to `submissions.diagnostics`.

One process scores all of an episode's submissions. It gets none of your variables, and no GPU in a
sandbox. With `--local` it can read your files, and gets your `CUDA_VISIBLE_DEVICES`. It then has
the network too, unless Linux lets it make a network namespace, which `doctor` checks.

So that scores are the same on any machine, `os.cpu_count()`, `OMP_NUM_THREADS` and the like are 1.
To use more cores, give a pool its size, or set the variable before you import the library.
"""
