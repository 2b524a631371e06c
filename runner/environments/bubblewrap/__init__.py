"""A Harbor environment for Linux machines with no container engine.

It needs `bwrap` and unprivileged user namespaces. A task with a network or a `RUN` line also needs
`slirp4netns` and `/dev/net/tun`. Plain Harbor can use it as
`--env scoreledger:BubblewrapEnvironment`.

Disk is not limited, and the only user is root. A task that names another user needs
`--env-arg as_root=true`, which lets the agent read what that user could not. Images are cached in
`~/.cache/scoreledger/images`, which you may delete while nothing runs.
"""
