import asyncio
import os
import signal
import socket
import threading

import psutil
import pytest

from scoreledger.system.process_launcher import ForkServerClient
from tests.support.processes import until

PATH = {"PATH": os.defpath}


@pytest.fixture
def start(tmp_path):
    """Runs a shell command, or a script's main, with its output in the file `out`."""
    clients = {}

    def start(command, *, script=None, grace_sec=1, cwd=tmp_path, env=PATH):
        client = clients.setdefault(script, ForkServerClient(script))
        words = [str(script), command] if script else ["sh", "-c", command]
        with (tmp_path / "out").open("wb") as out:
            return client.start(words, grace_sec, cwd=cwd, env=env, stdout=out, stderr=out)

    yield start
    for client in clients.values():
        client._kill_server()


async def told(tmp_path):
    """The numbers that the command printed on its first line."""
    await asyncio.to_thread(until, lambda: "\n" in (tmp_path / "out").read_text())
    return list(map(int, (tmp_path / "out").read_text().split()))


async def test_a_command_gets_its_own_folder_variables_and_streams_alone(start, tmp_path):
    await start("true", env=PATH | {"EARLIER": "secret"}).wait()
    command = 'pwd; echo "$NOW$EARLIER$HOME"; ls /proc/$$/fd; cat; exit 3'
    assert await start(command, env=PATH | {"NOW": "é\udcff"}).wait() == 3
    printed = (tmp_path / "out").read_bytes().split()
    assert printed == [bytes(tmp_path), "é".encode() + b"\xff", b"0", b"1", b"2"]


@pytest.mark.parametrize("grace_sec", [0, 0.05])
async def test_stopping_ends_a_daemon_that_ignores_sigterm(start, tmp_path, grace_sec):
    tree = start("trap '' TERM; (setsid sleep 600 & echo $!); sleep 600", grace_sec=grace_sec)
    [daemon] = await told(tmp_path)
    assert await tree.stop() == 128 + signal.SIGKILL
    assert not psutil.pid_exists(daemon)


async def test_a_killed_fork_server_costs_no_command(start, tmp_path):
    running = start("echo $PPID; until test -e go; do sleep 0.01; done; exit 5")
    [reaper] = await told(tmp_path)
    psutil.Process(reaper).parent().kill()
    assert await start("touch go; exit 4").wait() == 4
    assert await running.wait() == 5


async def test_a_command_dies_with_its_reaper(start, tmp_path):
    tree = start("echo $$ $PPID; exec sleep 600")
    command, reaper = map(psutil.Process, await told(tmp_path))
    reaper.kill()
    assert await tree.wait() == 128 + signal.SIGKILL
    until(lambda: not command.is_running() or command.status() == psutil.STATUS_ZOMBIE)


async def test_a_missing_folder_is_named(start, tmp_path):
    with pytest.raises(FileNotFoundError, match="gone"):
        start("true", cwd=tmp_path / "gone")


async def test_each_call_of_a_script_starts_from_its_fresh_state(start, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "PROCESS_NAME, seen = 'x', []\ndef main(word): seen.append(word); print(seen)"
    )
    for word in ("first", "second"):
        assert await start(word, script=script).wait() == 0
        assert (tmp_path / "out").read_text() == f"[{word!r}]\n"


async def test_no_descriptor_is_closed_before_the_server_has_it(start, tmp_path, monkeypatch):
    """macOS may otherwise destroy the socket on its way."""
    await start("cut -d ' ' -f 4 /proc/$PPID/stat").wait()
    [server] = map(psutil.Process, await told(tmp_path))
    send_fds, still_open = socket.send_fds, []

    def let_it_receive(descriptors):
        still_open.extend(os.path.exists(f"/dev/fd/{one}") for one in descriptors)
        server.resume()

    def send_to_a_slow_server(orders, buffers, descriptors):
        server.suspend()
        send_fds(orders, buffers, descriptors)
        threading.Timer(0.1, let_it_receive, [descriptors]).start()

    monkeypatch.setattr(socket, "send_fds", send_to_a_slow_server)
    assert await start("exit 3").wait() == 3
    assert still_open == [True] * 4
