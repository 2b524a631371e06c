"""The commands that copy and pause a sandbox, run by this machine's tools and by BusyBox."""

import asyncio
import mmap
import os
import shutil
import subprocess
import sys

import pytest
from harbor.environments.base import ExecResult

from scoreledger.runner.environments.folder_sync import FolderCopy, FolderSync
from scoreledger.runner.environments.transfer import Transfer
from scoreledger.runner.harbor.trial import agent_cancellation, sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sandboxes run Linux")


class Shell:
    """As much of an environment as a transfer needs."""

    def __init__(self, path):
        self.downloaded = 0
        self._path = path

    async def exec(self, command, **_):
        words = [shutil.which("bash"), "-c", command]
        done = subprocess.run(words, env={"PATH": self._path}, capture_output=True, text=True)
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.returncode)

    async def upload_file(self, source, target):
        shutil.copy(source, target)

    async def download_file(self, source, target):
        self.downloaded += os.path.getsize(shutil.copy(source, target))


@pytest.fixture(params=["this machine", "busybox"])
def shell(request, tmp_path):
    if request.param != "busybox":
        return Shell(os.environ["PATH"])
    if not shutil.which("busybox"):
        pytest.skip("busybox is not installed")
    (tools := tmp_path / "tools").mkdir()
    subprocess.run([shutil.which("busybox"), "--install", "-s", tools], check=True)
    return Shell(str(tools))


def listing(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {path.relative_to(folder): describe(path) for path in folder.rglob("*")}


async def test_a_copy_follows_each_kind_of_change_and_leaves_the_rest_alone(tmp_path, shell):
    (inside := tmp_path / "in {side}").mkdir()
    copy = FolderCopy(str(inside), tmp_path / "copy", links=True)
    sync = FolderSync(Transfer(shell, tmp_path, 2**22), [copy], None)
    for change in (
        "head -c 2000000 /dev/zero > large; mkdir -p a/b; echo 1 > a/b/c; echo 2 > '-d |*'",
        "echo 3 > a/b/c; chmod 700 a; ln -s /etc link; ln a/b/c hard; touch $'\\xff\\n'",
        "mv a e; touch a; rm link; mkdir link; echo 4 > link/passwd",
        "rm -r e link hard; ln -s a e",
    ):
        subprocess.run(["bash", "-ec", change], cwd=inside, check=True)
        await sync.update(is_paused=True)
        assert listing(copy.folder) == listing(inside)
        assert await sync.are_consistent(is_paused=True)
        assert shell.downloaded < 2_100_000
    (inside / "huge").write_bytes(bytes(2**22 + 1))
    (inside / "a").write_text("later")
    await sync.update(is_paused=True)
    assert (copy.folder / "a").read_text() == "later"
    assert list(map(str, copy.left_out)) == ["work/huge (too large)"]
    (inside / "new").touch()
    assert not await sync.are_consistent(is_paused=True)


async def test_a_pause_that_nobody_ends_ends_by_itself(tmp_path, shell, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_PAUSE_SEC", 2)
    monkeypatch.setattr(agent_cancellation, "may_act", asyncio.Event())
    name, _, value = agent_cancellation.TRIAL_MARKER.partition("=")
    script = "trap 'echo woken' CONT; echo ready; while :; do sleep 0.01; done"
    words = [shutil.which("bash"), "-c", script]
    with subprocess.Popen(words, env=os.environ | {name: value}, stdout=subprocess.PIPE) as agent:
        try:
            assert agent.stdout.readline() == b"ready\n"
            await sandbox.SandboxPause(
                Transfer(shell, tmp_path, 1), has_own_processes=False
            ).begin()
            assert agent.stdout.readline() == b"woken\n"
        finally:
            agent.kill()


async def test_a_write_through_a_memory_map_is_copied(tmp_path, shell):
    (inside := tmp_path / "inside").mkdir()
    (inside / "mapped").write_bytes(b"...")
    copy = FolderCopy(str(inside), tmp_path / "copy", links=True)
    sync = FolderSync(Transfer(shell, tmp_path, 2**22), [copy], None)
    with (inside / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"old"
        await sync.update(is_paused=False)
        assert not await sync.are_consistent(is_paused=False)
        memory[:] = b"new"
    await sync.update(is_paused=False)
    assert (copy.folder / "mapped").read_bytes() == b"new"
