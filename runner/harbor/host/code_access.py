"""Keeps the user's variables and images from a stranger's task."""

from scoreledger.files import user_cache
from scoreledger.runner.agents.environment_variables import inherited_variables
from scoreledger.runner.harbor.protocol import CodeAccess

# What it takes to find Python, Docker, registries and the certificates, on this machine.
_OF_THIS_MACHINE = (
    *("PATH", "HOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "SSL_CERT_FILE"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "XDG_RUNTIME_DIR"),
    "CONTAINERS_REGISTRIES_CONF",
)


def access_for(publisher: str, *, is_trusted: bool, allow_network: bool) -> CodeAccess:
    """`publisher` is unique to a lab's key. What an image holds may depend on the network."""
    network = is_trusted or allow_network
    cache = user_cache() / "audits" / f"{publisher}-{'online' if network else 'offline'}"
    return CodeAccess(is_trusted, network, str(cache))


def variables_for(access: CodeAccess | None) -> dict[str, str]:
    """The environment variables of the process that runs a task."""
    env = inherited_variables()
    if access is None or access.as_logged:
        return env
    from scoreledger.runner.environments.bubblewrap.stand_in import BUILD_VARIABLES

    kept = (*_OF_THIS_MACHINE, *(BUILD_VARIABLES if access.network else ()))
    ours = {"XDG_CACHE_HOME": access.cache, "HARBOR_TELEMETRY": "0"}
    return {name: env[name] for name in kept if name in env} | ours
