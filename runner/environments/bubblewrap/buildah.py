"""Runs buildah in a sandbox, so that a Dockerfile reaches nothing of the host, whatever it does.

Each build has a store of its own, so none can change another's image. No login is in there.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from harbor.environments.base import SandboxBuildFailedError

from scoreledger.files import read_text, remove_folder
from scoreledger.runner.environments.bubblewrap import root_emulation
from scoreledger.runner.environments.bubblewrap.dockerfile_scan import renamed
from scoreledger.runner.environments.bubblewrap.network import PROXY_VARIABLES, endpoints_in
from scoreledger.runner.environments.bubblewrap.sandbox import Sandbox, keep_tail
from scoreledger.system import bubblewrap

RECENT = "buildah 1.33 or later"
_OLDEST, _RECENT = (1, 28), (1, 33)
_TAIL_BYTES = 2000
# buildah must mount. In a second user namespace it can, and cannot undo the sandbox's own mounts.
_OWN_NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount")
_TO_MAP_ROOT = ("--cap-add", "CAP_SETFCAP")
_SETTINGS = """[containers]
default_capabilities = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE",
    "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"]
[engine]
helper_binaries_dir = ["/run/build"]
"""
_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
    "etc/group": "root:x:0:\n",
    "run/build/apt.conf": root_emulation.APT_SETTING,
    "etc/containers/containers.conf": _SETTINGS,
    # The user's own policy was applied when the images were pulled.
    "run/build/policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
}
_VARIABLES = {
    "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
    "HOME": "/root",
    "APT_FILE": root_emulation.APT_FILE,
    "BUILDAH_ISOLATION": "chroot",
    "_CONTAINERS_USERNS_CONFIGURED": "done",  # or it would look for /etc/subuid
}


async def build(
    dockerfile: str,
    context: Path | None,
    bases: Mapping[str, Path],
    folder: Path,
    *,
    hidden: list[Path],
    is_connected: bool,
) -> dict[str, Any]:
    """Puts the image's files in `folder`/root. Returns what `buildah inspect` says of it."""
    root = folder / "builder" / "root"
    # Versions of buildah differ in how they match a name that has a digest or a variable.
    names = {name: f"localhost/base-{number}" for number, name in enumerate(bases)}
    _lay_out(root, renamed(dockerfile, names), context)
    inputs = {f"/run/bases/{names[name]}": base for name, base in bases.items()}
    inputs |= {"/run/context": context} if context else {}
    options = [*bubblewrap.read_only(_program_mounts(), hidden), *_TO_MAP_ROOT]
    options += [
        word for inside, path in inputs.items() for word in ("--ro-bind", str(path), inside)
    ]
    sandbox = Sandbox(root.parent, options, is_connected=is_connected, emulates_root=True)
    proxies = {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ}
    variables = _VARIABLES | proxies | {"BUILDAH": _program()}
    command = shlex.join([*_OWN_NAMESPACE, "bash", "/run/build/build.sh", *names.values()])
    printed, said = bytearray(), bytearray()
    try:
        await sandbox.start()
        if is_connected:
            await sandbox.open_host_ports(endpoints_in(proxies))
        code = await sandbox.run(command, "/", variables, keep_tail(printed), keep_tail(said))
    finally:
        await sandbox.stop()
    if code or (root / "built").is_symlink():
        tail = said[-_TAIL_BYTES:].decode(errors="replace").strip()
        raise SandboxBuildFailedError(f"the image does not build: {tail}")
    (root / "built").rename(folder / "root")
    remove_folder(root.parent)
    return dict(json.loads(printed))


def _lay_out(root: Path, dockerfile: str, context: Path | None) -> None:
    for name in ("etc/containers", "root", "run/build", "run/context", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    lists = [context / f"{name}.dockerignore" for name in ("Dockerfile", "")] if context else []
    ignored = [read_text(one, max_bytes=None, errors="replace") for one in lists if one.is_file()]
    own = {"run/build/Dockerfile": dockerfile, "run/build/ignore": "".join(ignored[:1])}
    for name, text in (_FILES | own).items():
        (root / name).write_text(text, encoding="utf-8")
    # buildah looks for it, though the sandbox has made the network.
    (root / "run/build/netavark").symlink_to("/bin/false")
    shutil.copyfile(Path(__file__).with_name("build.sh"), root / "run/build/build.sh")


def _program() -> str:
    return os.path.realpath(shutil.which("buildah") or "buildah")


def _program_mounts() -> dict[str, Path]:
    """The host's system, and buildah with its libraries, wherever it is installed."""
    linked = subprocess.run(["ldd", _program()], capture_output=True, text=True).stdout
    files = map(os.path.normpath, [_program(), *re.findall(r"=> (/.+) \(0x", linked)])
    system = bubblewrap.system_mounts()
    others = [Path(file) for file in files if not any(map(Path(file).is_relative_to, system))]
    return system | {str(file): file for file in others}


@cache
def _trial_run() -> subprocess.CompletedProcess[str]:
    command = [*bubblewrap.isolating_command(), *_TO_MAP_ROOT, *bubblewrap.kernel_mounts()]
    command += [*bubblewrap.read_only(_program_mounts(), []), *_OWN_NAMESPACE, _program()]
    return subprocess.run([*command, "--version"], capture_output=True, text=True, env=_VARIABLES)


def version() -> tuple[int, ...]:
    found = re.search(r"version (\d+)\.(\d+)", _trial_run().stdout)
    return tuple(map(int, found.groups())) if found else ()


def is_recent() -> bool:
    return version() >= _RECENT


def why_unavailable() -> str | None:
    """Why this machine cannot build an image, with the fix."""
    if missing := [name for name in ("buildah", "skopeo") if not shutil.which(name)]:
        return f"there is no {' or '.join(missing)} (apt install {' '.join(missing)})"
    if obstacle := bubblewrap.why_unavailable():
        return obstacle
    if _trial_run().returncode:
        reason = " ".join(_trial_run().stderr.split())
        return f"buildah does not start in a sandbox ({reason}): allow nested user namespaces"
    if version() < _OLDEST:
        return "buildah is too old: install 1.28 or later"
    return None
