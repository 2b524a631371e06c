"""The stand-in for python:*-slim: the host's system, read-only, with a /usr/local of its own.

The sandbox sees the host's `/usr`, with any data in it, but not your home or most of `/etc`. Its
Python is scoreledger's own, whatever version the task names, in a fresh virtual environment at
`/usr/local`. `pip install` works, and builds get your `PIP_INDEX_URL`, proxy variables and
certificates. `apt-get install` succeeds only if the host already has the package.
"""

import importlib.util
import os
import platform
import re
import shutil
import ssl
import sys
import sysconfig
from pathlib import Path

from scoreledger.system import bubblewrap

# The interpreter is moved here, since its own path may lie in the user's home.
_PYTHON = "/usr" if sys.base_prefix == "/usr" else "/opt/python"
_VERSION = sysconfig.get_python_version()
_PIP = "#!/usr/local/bin/python3\nimport runpy\nrunpy.run_module('pip', run_name='__main__')\n"
_DPKG_STATUS = Path("/var/lib/dpkg/status")
_CA_BUNDLE = "/etc/ca-bundle.pem"
_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "usr/local/pyvenv.cfg": f"home = {_PYTHON}/bin\ninclude-system-site-packages = false\n",
}
# Lets the moved interpreter find its shared library.
FINISH = "ldconfig -X /usr/local/lib"


def describe() -> str:
    try:
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        system = platform.system()
    return f"the host's system ({system}, {platform.machine()}, Python {platform.python_version()})"


def fingerprint() -> str:
    """Changes with anything that a cached image was made from."""
    files = (Path("/etc/ld.so.cache"), _DPKG_STATUS, _certificates())
    changed = [file.stat().st_mtime_ns for file in files if file and file.exists()]
    return f"{describe()} {sys.base_prefix} {changed}"


def mounts(hidden: list[Path]) -> list[str]:
    folders = bubblewrap.system_mounts()
    if _PYTHON != "/usr":
        for part in ("bin", "include", "lib", "lib64"):
            if (source := Path(sys.base_prefix, part)).exists():
                folders[f"{_PYTHON}/{part}"] = source
    packages = Path(sysconfig.get_path("stdlib"), "site-packages")
    return bubblewrap.read_only(folders, [packages, *hidden])


def variables() -> dict[str, str]:
    return {"NODE_EXTRA_CA_CERTS": _CA_BUNDLE} if _certificates() else {}


def lay_out(root: Path) -> None:
    local = root / "usr" / "local"
    packages = local / "lib" / f"python{_VERSION}" / "site-packages"
    for folder in ("app", "etc", "home", "opt", "root", "run", "tmp", "usr/src", "var/tmp"):
        (root / folder).mkdir(parents=True)
    packages.mkdir(parents=True)
    (local / "bin").mkdir()
    (local / "lib64").symlink_to("lib")
    for name, text in _FILES.items():
        (root / name).write_text(text)
    if certificates := _certificates():
        _trust(root, certificates)
    for name in ("python", "python3", f"python{_VERSION}"):
        (local / "bin" / name).symlink_to(f"{_PYTHON}/bin/python{_VERSION}")
    for library in Path(sys.base_prefix).glob(f"lib*/libpython{_VERSION}*.so.*"):
        inside = _PYTHON / library.relative_to(sys.base_prefix)
        if not os.path.lexists(link := local / "lib" / library.name):
            link.symlink_to(inside)
    _add_pip(local, packages)
    _add_apt(local)


def _certificates() -> Path | None:
    """The certificates in $SSL_CERT_FILE, or else Python's own."""
    found = ssl.get_default_verify_paths().cafile
    return Path(found) if found else None


def _trust(root: Path, certificates: Path) -> None:
    """pip and Node have certificates of their own, which lack those of a site's mirror or proxy."""
    shutil.copyfile(certificates, root / _CA_BUNDLE.lstrip("/"))
    (root / "etc" / "pip.conf").write_text(f"[global]\ncert = {_CA_BUNDLE}\n")


def _add_apt(local: Path) -> None:
    names = ["ca-certificates"]
    if _DPKG_STATUS.exists():
        status = _DPKG_STATUS.read_text(errors="replace")
        names += re.findall(r"(?m)^Package: (\S+)\n(?:.+\n)*?Status: \w+ ok installed$", status)
    (local / "share").mkdir()
    (local / "share" / "host-packages").write_text("".join(f"{name}\n" for name in names))
    for name in ("apt-get", "apt"):
        shutil.copyfile(Path(__file__).with_name("apt-get.sh"), local / "bin" / name)
        (local / "bin" / name).chmod(0o755)


def _add_pip(local: Path, packages: Path) -> None:
    # It runs from its wheel: unpacked, it would be most of the files that each trial copies.
    places = [sysconfig.get_config_var("WHEEL_PKG_DIR")]
    if (ensurepip := importlib.util.find_spec("ensurepip")) and ensurepip.origin:
        places.append(Path(ensurepip.origin).with_name("_bundled"))
    wheels = [wheel for place in places if place for wheel in Path(place).glob("pip-*.whl")]
    if not wheels:
        return
    shutil.copyfile(wheels[0], local / "lib" / wheels[0].name)
    (packages / "pip.pth").write_text(f"/usr/local/lib/{wheels[0].name}\n")
    for name in ("pip", "pip3"):
        (local / "bin" / name).write_text(_PIP)
        (local / "bin" / name).chmod(0o755)
