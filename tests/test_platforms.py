"""Only Linux is at hand, so what other systems lack is taken away from this one."""

import subprocess
import sys

import pytest

from scoreledger import ScoreledgerError
from scoreledger.system import locks

# Libraries choose by the platform, so they are loaded first, while it is whole.
IMPORT_ALL = """
import asyncio, importlib, os, pkgutil, signal, socket, sys
import scoreledger

found = pkgutil.walk_packages(scoreledger.__path__, "scoreledger.")
names = [one.name for one in found if not one.name.startswith("scoreledger.tasks.")]
names.remove("scoreledger.__main__")
for name in names:
    importlib.import_module(name)
for name in [name for name in sys.modules if name.partition(".")[0] == "scoreledger"]:
    del sys.modules[name]

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "pty", "resource", "termios", "tty"]))
POSIX_ONLY = {
    os: "O_NOFOLLOW O_DIRECTORY O_NONBLOCK O_CLOEXEC O_PATH WNOHANG CLONE_NEWNET CLONE_NEWUSER "
    "chown environb fork getgid getuid geteuid killpg pread register_at_fork setsid uname unshare",
    signal: "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 "
    "SIGURG SIGWINCH pthread_sigmask sigwait",
    socket: "AF_UNIX SO_PEERCRED recv_fds send_fds",
    asyncio: "open_unix_connection start_unix_server",
}
for module, lacking in POSIX_ONLY.items():
    for name in lacking.split():
        delattr(module, name)
sys.platform = "win32"
for name in names:
    importlib.import_module(name)
print(len(names))
"""


def test_every_module_imports_without_what_windows_lacks():
    done = subprocess.run([sys.executable, "-c", IMPORT_ALL], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 150


def test_a_lab_without_file_locks_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with pytest.raises(ScoreledgerError, match="use WSL"):
        locks.acquire(tmp_path / "lock")
