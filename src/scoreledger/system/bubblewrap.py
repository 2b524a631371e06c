"""What every bubblewrap sandbox has in common, whether it holds an agent or a scorer."""

import glob
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

OWN_PACKAGE = Path(__file__).parents[1]
# A root that sandboxes get from the host. /usr/local and /usr/src are for the sandbox itself.
_SYSTEM_FOLDERS = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib"),
    *("/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/share"),
)
# Of /etc, only what programs need in order to run. The rest may hold credentials.
_SYSTEM_SETTINGS = (
    *("alternatives", "crypto-policies", "fonts", "java-*", "ld.so.conf", "ld.so.conf.d"),
    *("mime.types", "os-release", "pki/ca-trust", "pki/tls/certs", "protocols", "services"),
    *("ssl/certs", "ssl/openssl.cnf", "terminfo"),
)


def isolating_command() -> list[str]:
    """The caller adds the mounts. The user inside is root in name only: it has no capability."""
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--unshare-user"),
        *("--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--hostname", "sandbox"),
        *("--die-with-parent", "--new-session"),
    ]


def kernel_mounts() -> list[str]:
    return ["--proc", "/proc", "--dev", "/dev"]


def system_mounts() -> dict[str, Path]:
    """Host paths, by where a sandbox sees them."""
    settings = [path for name in _SYSTEM_SETTINGS for path in sorted(glob.glob(f"/etc/{name}"))]
    return {path: Path(path) for path in (*_SYSTEM_FOLDERS, *settings) if os.path.exists(path)}


class Python(NamedTuple):
    """What it takes to run a Python in a sandbox."""

    command: list[str]
    mounts: dict[str, Path]
    variables: dict[str, str]


def python_mounts(prefixes: Iterable[str | Path], packages: Path) -> dict[str, Path]:
    parts = ("bin", "lib", "lib64", "pyvenv.cfg")
    paths = [Path(prefix, part) for prefix in prefixes for part in parts]
    return {
        str(path): path for path in (*paths, packages, Path("/etc/ld.so.cache")) if path.exists()
    }


def own_python() -> Python:
    """scoreledger's own Python, with all its packages."""
    # A venv's python may lead through links in folders that are not mounted.
    real = str(Path(sys.executable).resolve())
    return Python(
        ["--setenv", "__PYVENV_LAUNCHER__", sys.executable, real, "-P"],
        python_mounts([sys.base_prefix, sys.prefix], Path(site.getusersitepackages())),
        {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        | {"PYTHONUSERBASE": site.getuserbase()},
    )


def read_only(mounts: dict[str, Path], hidden: Iterable[Path]) -> list[str]:
    """Covers any hidden folder within a mount, and scoreledger itself, with an empty folder."""
    covered = [path.resolve() for path in (*hidden, *_own_folders()) if path.is_dir()]
    arguments = []
    for inside, source in mounts.items():
        real = source.resolve()
        arguments += ["--ro-bind", str(real), inside]
        for path in covered:
            if real in path.parents:
                arguments += ["--tmpfs", str(inside / path.relative_to(real))]
    return arguments


def _own_folders() -> list[Path]:
    """The built-in tasks have scorers and hidden data. A checkout has them outside the package."""
    tasks = find_spec("scoreledger.tasks")
    folders = tasks.submodule_search_locations if tasks else None
    return [OWN_PACKAGE, *map(Path, folders or ())]


def bare_command() -> list[str]:
    """The command for a sandbox with the host's system, and nothing else."""
    return [*isolating_command(), *read_only(system_mounts(), []), *kernel_mounts()]


@cache
def why_unavailable() -> str | None:
    """Why this machine cannot make a sandbox, with the fix."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed (apt install bubblewrap)"
    command = [*bare_command(), "/bin/sh", "-c", ":"]
    attempt = subprocess.run(command, capture_output=True, text=True)
    if attempt.returncode:
        reason = " ".join(attempt.stderr.split())
        return f"bubblewrap does not work here ({reason}): allow unprivileged user namespaces"
    return None
