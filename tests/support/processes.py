"""Finds the processes that a test started: each names the test's own folder, or works in it."""

import os
import signal
import time
from contextlib import suppress

import psutil


def processes_of(folder):
    found = []
    for process in psutil.process_iter(["cmdline", "cwd", "name", "status"]):
        places = [*(process.info["cmdline"] or []), process.info["cwd"] or ""]
        is_ours = any(f"{place}/".startswith(f"{folder}/") for place in places)
        if is_ours and process.pid != os.getpid() and process.info["status"] != "zombie":
            found.append(process)
    return found


def role_of(process):
    words = process.info["cmdline"] or [""]
    if process.info["name"] in ("reaper", "scorer", "fork-server"):
        return process.info["name"]
    if any(word.endswith("reaper.py") for word in words):
        return "reaper"
    if words[0].endswith("nats-server"):
        return "server"
    if "scoreledger.judge" in words:
        return "judge"
    if any(word.endswith("/scorer_process.py") for word in words):
        return "scorer"
    return "runner" if "multiprocessing.forkserver" in words[-1] else "agent"


def find(folder, role):
    return [process for process in processes_of(folder) if role_of(process) == role]


def kill(folder, role):
    """Whether there was such a process to send SIGKILL to."""
    for process in find(folder, role):
        with suppress(psutil.NoSuchProcess):
            process.kill()
            return True
    return False


def kill_everything(folder):
    """Stops each first, so that none has time to clear up after another."""
    processes = processes_of(folder)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def leftovers(folder, patience_sec=20):
    """The commands of the processes that do not leave by themselves. They are then killed."""
    deadline = time.monotonic() + patience_sec
    while (left := processes_of(folder)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return [" ".join(process.info["cmdline"]) for process in left]


def until(condition, patience_sec=150):
    deadline = time.monotonic() + patience_sec
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
