"""A seeded part of benchmarks/crashes.py, and the proof that its power cuts drop something."""

import asyncio
import itertools
import os
import random
import subprocess

import pytest

from scoreledger.errors import StoreError
from scoreledger.files import replace_file
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.services import connect_to, store_in_use
from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import ensure_stream, get_message, store_once
from tests.support.crashes.descendants import descendants
from tests.support.crashes.disk import Disk, NoDiskError, disk_in
from tests.support.crashes.episodes import (
    POINTS_IN_TURN,
    LostEventsError,
    Submitter,
    turn_off_fsync,
)
from tests.support.crashes.trial import POWER, VICTIMS, trial_in

_SUBJECT = f"{names.SUBJECTS[names.BLOBS]}.ref.0"
_SERVICES = itertools.cycle(["runner", "judge", "server"])


@pytest.fixture(scope="module")
def _may_mount(tmp_path_factory):
    try:
        with disk_in(tmp_path_factory.mktemp("disk")):
            pass
    except NoDiskError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "blows",
    [
        [("submission.logged", "scorer"), ("submission.scored", "scorer")],
        *([(point, next(_SERVICES)) for point in points] for points in POINTS_IN_TURN),
    ],
    ids=lambda blows: blows[0][0],
)
def test_kills_at_commit_points_change_nothing(project, blows):
    with trial_in(project) as trial:
        trial.at_points(Submitter(project, steps=12), blows)
    assert [blow.kind for blow in trial.blows] == [victim for _, victim in blows]


def test_kills_at_random_times_change_nothing(project):
    with trial_in(project) as trial:
        trial.at_random(Submitter(project), VICTIMS, random.Random(0))
    assert tuple(blow.kind for blow in trial.blows) == VICTIMS


def test_only_processes_that_a_trial_started_are_its_victims(project):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=project.root) as older:
        with descendants() as started:
            orphan = subprocess.check_output("sleep 60 >&- & echo $!", shell=True)
            assert [process.pid for process in started.running()] == [int(orphan)]
        assert not os.path.exists(f"/proc/{int(orphan)}")
        assert older.poll() is None


@pytest.mark.usefixtures("_may_mount")
def test_a_power_cut_drops_the_data_and_the_names_that_were_not_synced(tmp_path):
    with disk_in(tmp_path) as disk:
        replace_file(disk.root / "renamed", b"lost", durable=False)
        replace_file(disk.root / "synced", b"kept")
        with (disk.root / "synced").open("ab") as file:
            file.write(b", and lost")
        (disk.root / "new").write_bytes(b"lost")
        disk.cut_power()
        disk.restore_power()
        found = {path.name: path.read_bytes() for path in disk.root.iterdir() if path.is_file()}
    assert found == {"renamed": b"", "synced": b"kept"}


@pytest.mark.usefixtures("_may_mount")
def test_a_disk_acts_on_no_file_system_but_its_own_image(tmp_path):
    with disk_in(tmp_path) as disk:
        other = Disk(tmp_path / "other")
        other.root = disk.root
        for act in (other.cut_power, other.fill, other.unmount):
            with pytest.raises(NoDiskError, match="is not on"):
                act()
        replace_file(disk.root / "file", b"it still works")


@pytest.mark.usefixtures("_may_mount")
@pytest.mark.parametrize("log_size", [3000, 4096], ids=["room in its log", "none"])
def test_a_write_that_fails_on_a_full_disk_is_not_retried(tmp_path, log_size):
    """After its retries, which an agent's clock counts, the error would be about a timeout."""

    async def store():
        async with connect_to(lab, "judge") as connection:
            await ensure_stream(connection, names.BLOBS)
            os.truncate(EmbeddedServer(lab).log, log_size)
            disk.fill()
            await store_once(connection, names.BLOBS, _SUBJECT, bytes(100_000))

    with (
        disk_in(tmp_path) as disk,
        store_in_use(lab := LabFolder(disk.root / "lab")),
        pytest.raises(StoreError, match="free some space"),
    ):
        asyncio.run(store())


@pytest.mark.usefixtures("_may_mount")
def test_what_a_killed_server_had_not_synced_is_synced_before_it_is_confirmed(project, monkeypatch):
    """A server without fsync stands in for one that is killed between a write and its fsync."""

    async def store():
        async with connect_to(lab, "judge") as connection:
            await ensure_stream(connection, names.BLOBS)
            await store_once(connection, names.BLOBS, _SUBJECT, b"confirmed")

    async def read():
        async with connect_to(lab, "judge") as connection:
            return await get_message(connection, names.BLOBS, last_by_subj=_SUBJECT)

    turn_off_fsync(project)
    with disk_in(project.root) as disk, descendants() as started:
        with store_in_use(lab := LabFolder(disk.root / "lab")):
            with monkeypatch.context() as patch:
                patch.setenv("PATH", project.env["PATH"])
                asyncio.run(store())
            started.kill_all()
            asyncio.run(store())
            started.kill_all()
        disk.cut_power()
        disk.restore_power()
        with store_in_use(lab):
            assert asyncio.run(read()).data == b"confirmed"


@pytest.mark.thorough
@pytest.mark.usefixtures("_may_mount")
def test_a_power_cut_loses_nothing(project):
    with trial_in(project, has_disk=True) as trial:
        trial.at_points(Submitter(project, steps=4), [("snapshot.logged", POWER)])


@pytest.mark.thorough
@pytest.mark.usefixtures("_may_mount")
def test_without_the_server_s_fsync_a_power_cut_loses_verdicts(project):
    turn_off_fsync(project)
    with trial_in(project, has_disk=True) as trial, pytest.raises(LostEventsError):
        trial.at_points(Submitter(project, steps=4), [("snapshot.logged", POWER)])
