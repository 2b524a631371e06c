import shutil

import pytest

from scoreledger import VerificationError
from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import events as ev
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.verifier import LogVerifier
from tests.support.bundles import verify
from tests.support.golden import unpack_lab
from tests.support.logs import KEY, Log
from tests.support.processes import leftovers, until

SUCCESSOR = JudgeKey(b"n" * 32)


def test_an_episode_goes_on_across_a_rotation_a_backup_and_a_restore(project):
    first = project.start_puppet("run", project.task(final="from score import grade"))
    verdict = first.submit(0.5, key="once")
    (first.work / "notes").write_text("mine")
    first.call("/snapshot", b"")
    old = PublicKey.parse(project.cli("key").out)
    assert "the lab is in use" in project.error("key", "--rotate", code=1)
    first.command.kill()
    assert leftovers(project.root) == []

    new = PublicKey.parse(project.cli("key", "--rotate").out)
    project.cli("export", "--output", "public.zip")
    project.cli("export", "--backup", "--output", "backup.zip")
    assert "is a backup" in project.error("export", "--output", "backup.zip")
    assert "is not empty" in project.error("import", "backup.zip")
    private_key = shutil.copy(project.lab / "judge.key", project.root)
    shutil.rmtree(project.lab)
    assert "it is no backup" in project.error("import", "public.zip")
    project.cli("import", "backup.zip", "--key", old)
    shutil.copy(private_key, project.lab)

    second = project.resume_puppet()
    assert (second.work / "notes").read_text() == "mine"
    assert second.submit(0.5, key="once") == verdict
    second.finish()
    assert project.episode()["reward"] == 0.5
    assert old != new
    for trusted in (old, new):
        assert verify(project.lab, trusted).replay.keys == [old, new]


def test_a_rotation_that_a_crash_cut_short_is_finished_by_the_next_judge(scored):
    before = {
        name: (scored.lab / name).read_bytes() for name in ("judge.key", "judge.pub", "checkpoint")
    }
    new = scored.cli("key", "--rotate").out
    (scored.lab / "judge.key").rename(scored.lab / "judge.key.next")
    for name, content in before.items():
        (scored.lab / name).write_bytes(content)
    verify(scored.lab)
    scored.cli("checkpoint")
    assert scored.cli("key").out == new

    for name in ("judge.key", "judge.pub"):
        (scored.lab / name).write_bytes(before[name])
    assert "was retired" in scored.error("checkpoint", code=1)


def rotated(*signers, then=SUCCESSOR, stale=False):
    log = Log()
    earlier = log.checkpoint()
    log.add("lab", ev.Reveal(()))
    text = (earlier if stale else log.checkpoint()).signed_by(*signers)
    log.add("lab", ev.KeyRotated(str(SUCCESSOR.public), text))
    log.key = then
    log.add("episode.e", ev.EpisodeCancelled())
    verifier = LogVerifier(SUCCESSOR.public, [])
    for line in log.lines():
        verifier.add(line, "the log")
    verifier.finish()
    return verifier.keys


def test_a_rotation_takes_both_keys_over_the_whole_log_and_retires_the_old_one():
    assert rotated(KEY, SUCCESSOR) == [KEY.public, SUCCESSOR.public]
    for signers, options, fault in [
        ([KEY], {}, "not signed by the key"),
        ([SUCCESSOR], {}, "not signed by the key"),
        ([KEY, SUCCESSOR], {"then": KEY}, "not signed by the key"),
        ([KEY, SUCCESSOR], {"stale": True}, "history was rewritten"),
    ]:
        with pytest.raises(VerificationError, match=fault):
            rotated(*signers, **options)


def test_without_its_key_a_lab_that_crashed_exports_up_to_its_last_logged_checkpoint(
    scored, scores
):
    puppet = scored.start_puppet("run", "numbers")
    puppet.submit(1)
    puppet.command.kill()
    until(lambda: not leftovers(scored.root))
    (scored.lab / "judge.key").unlink()
    said = scored.cli("export", scores.other_sweep, "--output", "sweep.zip").err
    assert "that no checkpoint covers" in said
    replay = verify(scored.root / "sweep.zip", scores.key.public, scores.published).replay
    assert (list(replay.state.episodes), replay.state.withheld) == (scores.ids, 0)


def test_a_lab_of_format_1_exports_a_partial_bundle_without_its_key(project):
    unpack_lab(project, trusted=False)
    (project.lab / "judge.key").unlink()
    [sweep, *_] = project.column("SELECT sweep_id FROM episodes")
    project.cli("export", sweep, "--output", "sweep.zip")
    replay = verify(project.root / "sweep.zip").replay
    assert replay.anchor.text == (project.lab / "checkpoint").read_text()
