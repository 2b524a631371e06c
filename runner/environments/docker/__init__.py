"""What a trial on Docker adds to plain Harbor's.

scoreledger uses the engine that the `docker` command reaches. An `ssh://` engine needs
`pip install paramiko`. Tasks keep their Compose services, users and limits, except that our judge
replaces a service named `judge` in a task with a scorer.

Each episode with a network takes one of the engine's address pools, of which there are about 30. To
run more at once, set the engine's `default-address-pools`. On Docker Desktop and remote engines,
`$JUDGE_URL` and the gateway go through `docker exec`, which is slower.
"""
