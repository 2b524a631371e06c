"""`gc`: what goes, what stays, and what a kill, a rival command or a full disk leaves."""

import os
import pty
import shutil
import subprocess
import sys
from types import SimpleNamespace
from typing import get_args

import pytest

from scoreledger import InputError, Lab, VerificationError
from scoreledger.judge.key import load_key
from scoreledger.lab import shrink
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.services import store_in_use
from scoreledger.lab.space import size_of
from scoreledger.lab.store_blocks import chunks_in, remove_blobs
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import find_note
from scoreledger.ledger.fault_injection import HOLD_VARIABLE, GcPoint
from scoreledger.ledger.store import names
from tests.support import processes
from tests.support.bundles import Forgery, by_the_example, verify
from tests.support.golden import GOLDEN, unpack_lab
from tests.support.grep import files_with
from tests.support.processes import until
from tests.support.project import Project

SECRET = "hunter2-hunter2"
# Every run of it writes the same files.
LONG = """
    import random
    (WORK / "notes").write_text("in every snapshot")
    for step in range(20):
        (WORK / "model").write_bytes(random.Random(step).randbytes(400_000))
        snapshot()
    submit(0.5)
"""


@pytest.fixture(scope="session")
def long_lab(tmp_path_factory):
    """One episode with the snapshots 0 to 20, of which the last two are equal."""
    project = Project(tmp_path_factory.mktemp("long"))
    project.cli("run", project.task(), *project.local(LONG))
    published = Lab(project.lab).checkpoint()
    [episode] = verify(project.lab).replay.state.episodes
    return SimpleNamespace(
        root=project.root,
        episode=episode,
        published=published,
        note=find_note(published, "the old checkpoint"),
        key=load_key(LabFolder(project.lab)),
    )


@pytest.fixture
def long(project, long_lab):
    copy_lab(long_lab.root, project)
    return project


def copy_lab(root, project):
    shutil.copytree(root / "lab", project.lab)
    shutil.copytree(root / "numbers", project.root / "numbers")
    trust(LabFolder(project.lab))


def blocks(project):
    return {path: path.read_bytes() for path in project.lab.glob("store/**/*.blk")}


def held_at(project, point, *arguments):
    """A command that waits at that point, and the file whose removal lets it continue."""
    (holds := project.root / "holds").mkdir()
    (holds / point).touch()
    command = project.start(*arguments, **{HOLD_VARIABLE: str(holds)})
    until(lambda: (holds / "held").exists() or not command.is_running)
    assert command.is_running, command.err
    return command, holds / "held"


def test_a_long_episode_shrinks_and_every_proof_and_reader_holds(long, long_lab):
    lab, episode, before = Lab(long.lab), long_lab.episode, size_of(long.lab)
    stored = blocks(long)
    refused = long.cli("gc", code=2)
    assert "add --yes" in refused.err and "intermediate snapshots" in refused.out
    planned = lab.gc(dry_run=True)
    assert blocks(long) == stored
    assert (planned.snapshots, planned.is_done) == ({episode: 20}, False)

    long.cli("gc", "--yes")
    assert size_of(long.lab) < before * 0.2
    assert size_of(long.lab) == pytest.approx(planned.size_after, abs=20_000)
    assert "20 intermediate snapshots" in str(lab.verify(checkpoint=long_lab.published))
    assert lab.audit(checkpoint=long_lab.published, unsafe_no_sandbox=True).outcome == "proved"
    assert long.column("SELECT n FROM snapshots WHERE NOT is_dropped") == [20]
    with pytest.raises(InputError, match=r"snapshot 3 .* was dropped .* left \(20\)"):
        lab.write_snapshot(f"{episode}@3", long.root / "out")
    lab.write_snapshot(episode, long.root / "out")
    assert (long.root / "out" / "notes").read_text() == "in every snapshot"
    assert "was dropped" in long.error("fork", episode, "--at", 3)

    for name, chosen in (("part.zip", episode), ("whole.zip", None)):
        lab.export(bundle := long.root / name, chosen, backup=chosen is None)
        events = verify(bundle, long_lab.key.public, long_lab.note).replay.events
        assert by_the_example(bundle, long_lab.key.public) == events
    Lab(restored := long.root / "restored").import_results(bundle)
    verify(restored, long_lab.key.public, long_lab.note)

    forgery = Forgery(bundle)
    forgery.sign_again(
        long_lab.key, lambda event: None if event.type == ev.SnapshotsDropped.TYPE else event.body
    )
    with pytest.raises(VerificationError, match=r"missing .* work_tree"):
        verify(forgery.save(bundle))
    with pytest.raises(ValueError, match="missing"):
        by_the_example(bundle, long_lab.key.public)


def test_a_blob_that_no_event_accounts_for_fails_verify_and_stops_gc(long):
    folder = LabFolder(long.lab)
    chunks = list(chunks_in(folder, names.BLOBS))
    of_last_snapshot = [chunk.ref for chunk in chunks if chunk.size > 400_000][-1]
    remove_blobs(folder, names.BLOBS, {chunk.ref for chunk in chunks} - {of_last_snapshot})
    stored = blocks(long)
    for check in (Lab(long.lab).verify, lambda: Lab(long.lab).gc(yes=True)):
        with pytest.raises(VerificationError, match="is missing"):
            check()
    assert blocks(long) == stored


@pytest.mark.thorough
def test_content_that_is_logged_again_meanwhile_is_kept(long, long_lab):
    """The second run finds its blobs stored, just after `gc` has found that nothing names them."""
    command, held = held_at(long, "gc.marked", "gc", "--yes")
    with pytest.raises(InputError, match="another `gc`"):
        Lab(long.lab).gc(yes=True)
    long.cli("run", "numbers", *long.local(LONG), "--tag", "run=2")
    held.unlink()
    assert "the lab is in use" in command.finish(2).err
    verify(long.lab)
    assert Lab(long.lab).gc(long_lab.episode, yes=True).snapshots == {}
    assert size_of(long.lab) > 8_000_000
    verify(long.lab)


def test_it_refuses_before_it_logs_anything(long, long_lab, monkeypatch):
    monkeypatch.setattr(shrink, "_WAIT_FOR_USERS_SEC", 0)
    lab, stored = Lab(long.lab), blocks(long)
    with store_in_use(LabFolder(long.lab)):
        with pytest.raises(InputError, match="in use"):
            lab.gc(yes=True)
        assert lab.gc(dry_run=True).snapshots
    for said, attempt in {
        "yes=True": lab.gc,
        "no sweep 'nightly'": lambda: lab.gc("nightly", yes=True),
        "removes no snapshots": lambda: lab.gc(long_lab.episode, keep_snapshots=True, yes=True),
        "works on a folder": lambda: Lab("nats://lab.invalid").gc(yes=True),
        "there is no lab": lambda: Lab(long.root / "none").gc(yes=True),
    }.items():
        with pytest.raises(InputError, match=said):
            attempt()
    assert lab.gc(keep_snapshots=True, yes=True).snapshots == {}
    assert blocks(long) == stored

    lab.dispute(long_lab.episode, reason="how did it get there?")
    with pytest.warns(match="stay until `dispute --settle`"):
        assert lab.gc(dry_run=True).snapshots == {}


@pytest.mark.thorough
def test_on_a_terminal_it_asks_and_the_default_is_no(long):
    for answer, said in ((b"\n", b"nothing was removed"), (b"y\n", b"the lab went from")):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        command = [sys.executable, "-m", "scoreledger", "gc"]
        subprocess.run(command, stdin=theirs, stderr=theirs, env=long.env, check=True)
        assert said in os.read(ours, 10_000)
        assert (size_of(long.lab) < 1_000_000) == (answer == b"y\n")
        os.close(ours), os.close(theirs)


def test_a_lab_of_format_1_keeps_its_forks_streams_and_published_checkpoint(project):
    unpack_lab(project)
    query = "FROM episodes ORDER BY episode_id"
    before = project.sql(query)
    with pytest.warns(match="stay until `dispute --settle`"):
        result = Lab(project.lab).gc(yes=True)
    assert result.is_done and any(part.goes for part in result.parts)
    verify(project.lab, None, find_note((GOLDEN / "format-1/published.txt").read_text(), "old"))
    assert project.sql(query) == before


def test_it_gets_space_back_on_a_disk_that_is_all_but_full(project, long_lab):
    (disk := project.root / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    try:
        project.lab = disk / "lab"
        copy_lab(long_lab.root, project)
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))
        assert "too full even for `gc`" in project.error("gc", "-y", "--lab", project.lab, code=1)
        os.truncate(disk / "filler", (disk / "filler").stat().st_size - 300_000)
        (project.lab / "cache").mkdir()
        (project.lab / "cache" / "tables").write_bytes(bytes(shutil.disk_usage(disk).free))
        Lab(project.lab).gc(yes=True)
        assert shutil.disk_usage(disk).free > 7_000_000
        verify(project.lab, None, long_lab.note)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.thorough
def test_redacted_bytes_stay_while_an_unfinished_episode_would_continue_from_them(project):
    project.write("secret", SECRET)
    agent = project.local("""
        (WORK / "file").write_text(secret := open("secret").read())
        submit(f"size {secret}")
        snapshot()
        if os.path.exists("hold"):
            note("holding")
            wait_for("never")
    """)
    project.cli("run", project.task(), *agent)
    lab = Lab(project.lab)
    with pytest.warns(match="gc --keep-snapshots"):
        lab.redact(containing=SECRET, reason="a leak")
    project.write("hold", "")
    command = project.start("run", "numbers", *agent, "--tag", "run=2")
    until(project.notes)
    command.kill()
    assert processes.leftovers(project.root) == []
    with pytest.warns(match="redacted bytes stay"):
        lab.gc(yes=True)
    (project.root / "hold").unlink()
    project.cli("resume")
    assert project.column("SELECT restored_in_part FROM episodes") == [False, False]
    assert files_with(project.lab / "store", SECRET)
    lab.gc(yes=True)
    assert not files_with(project.lab, SECRET)


@pytest.fixture(scope="session")
def leaky_lab(tmp_path_factory):
    """With snapshots to drop, and a redacted text in an event and in a blob of several chunks."""
    project = Project(tmp_path_factory.mktemp("leaky"))
    leak = f"    submit('size ' + '{SECRET}' * 60_000); submit('size {SECRET}')"
    project.cli("run", project.task(), *project.local(f"{LONG}\n{leak}"))
    project.write("published", Lab(project.lab).checkpoint())
    project.cli("redact", "--containing", SECRET, "--reason", "a leak")
    return project.root


@pytest.mark.thorough
@pytest.mark.parametrize("point", get_args(GcPoint))
def test_a_kill_leaves_a_whole_lab_and_the_next_gc_finishes(project, leaky_lab, point):
    copy_lab(leaky_lab, project)
    published = find_note((leaky_lab / "published").read_text(), "the old checkpoint")
    command, _ = held_at(project, point, "gc", "--yes")
    command.kill()
    processes.kill_everything(project.root)
    assert processes.leftovers(project.root) == []
    verify(project.lab, None, published)
    assert files_with(project.lab, SECRET) or point in ("gc.log.ready", "gc.log.removed")

    Lab(project.lab).gc(yes=True)
    verify(project.lab, None, published)
    assert not files_with(project.lab, SECRET)
    assert size_of(project.lab) < 600_000
