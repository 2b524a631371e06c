"""A command that writes leaves the lab's tables current."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from benchmarks.large_lab import write_lab
from scoreledger import FakeExecutor, Lab
from scoreledger.api.import_results import import_results
from scoreledger.lab import table_updates
from scoreledger.lab.cache import Cache
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.table_updates import keeping_tables_current
from scoreledger.lab.trusted_folders import distrust
from tests.support.golden import unpack_lab
from tests.support.processes import processes_of, until

EPISODES, SUBMISSIONS = 20, 50  # just enough for a cache


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.setattr(table_updates, "EVENTS_PER_UPDATE", 2000)
    return LabFolder(project.lab)


def write(lab):
    return asyncio.run(write_lab(lab, EPISODES, SUBMISSIONS))


def cache_files(lab):
    return {path.name: path.stat().st_mtime_ns for path in lab.cache.iterdir()}


def has_run(lab):
    return (lab.run / "updater.log").exists()


def test_the_first_report_finds_its_rows_in_the_cache(lab, project):
    with keeping_tables_current(lab):
        events = write(lab)
        assert not has_run(lab), "only the last of overlapping blocks updates"
    assert Cache.open(lab)[0].end == events
    before = cache_files(lab)
    assert f"{EPISODES} of {EPISODES} scored" in project.cli("report").out
    assert cache_files(lab) == before
    assert not processes_of(project.root)


@pytest.mark.parametrize("why", ["little was written", "an error", "not trusted"])
def test_no_update_is_started(lab, project, monkeypatch, why):
    unpack_lab(project)
    latest = lab.checkpoint.read_text()
    lab.checkpoint.unlink()
    if why != "little was written":
        monkeypatch.setattr(table_updates, "EVENTS_PER_UPDATE", 1)
    with suppress(KeyboardInterrupt), keeping_tables_current(lab):
        lab.checkpoint.write_text(latest)
        if why == "not trusted":
            distrust(lab)
        if why == "an error":
            raise KeyboardInterrupt
    assert not has_run(lab)


@pytest.mark.thorough
def test_it_follows_a_command_that_is_still_writing(lab, monkeypatch):
    monkeypatch.setattr(table_updates, "PAUSE_SEC", 0.05)
    with suppress(KeyboardInterrupt), keeping_tables_current(lab):
        write(lab)
        assert until(lambda: Cache.open(lab))[0].end >= 2000
        raise KeyboardInterrupt


@pytest.mark.thorough
def test_an_update_that_fails_does_not_fail_the_command(lab):
    with keeping_tables_current(lab):
        write(lab)
        lab.public_key.write_text("damaged")
    assert "judge.pub is missing or damaged" in (lab.run / "updater.log").read_text()


WRITER = """
import sys, time
from pathlib import Path
from scoreledger.lab import table_updates
from scoreledger.lab.folder import LabFolder

table_updates.EVENTS_PER_UPDATE, table_updates.PAUSE_SEC = 1, 0.01
lab = LabFolder(Path(sys.argv[1]))
held = lab.checkpoint.rename(lab.root / "held")
with table_updates.keeping_tables_current(lab):
    held.rename(lab.checkpoint)
    time.sleep(600)
"""


@pytest.mark.thorough
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_update_ends_with_its_command_and_leaves_no_file(lab, project, ending):
    unpack_lab(project)
    (temporary := project.root / "temporary").mkdir()
    lab.public_key.unlink()
    os.mkfifo(lab.public_key)  # so that the update waits for ever
    env = project.env | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", WRITER, lab.root], env=env) as writer:
        [update] = until(psutil.Process(writer.pid).children)
        until(lambda: update.nice() > os.nice(0) and (lab.run / "cache.lock").exists())
        writer.send_signal(ending)
    until(lambda: not processes_of(project.root))
    assert not any(temporary.iterdir())


@pytest.mark.thorough
def test_a_lab_that_runs_episodes_or_is_copied_gets_its_update(lab, project, monkeypatch):
    monkeypatch.setattr(table_updates, "EVENTS_PER_UPDATE", 1)
    with Lab(lab.root, executor=FakeExecutor()) as writing:
        asyncio.run(writing.run(project.root / project.task(), {}))
    import_results(copy := LabFolder(project.root / "copy"), lab.root)
    assert has_run(lab) and has_run(copy)
