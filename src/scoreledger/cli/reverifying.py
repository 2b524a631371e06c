"""Audits a reward that a Harbor verifier gave, by running that verifier again."""

from scoreledger.errors import InputError
from scoreledger.judge.audit.auditor import LACKS_FILES, WITHHELD
from scoreledger.judge.audit.findings import Comparison, agrees
from scoreledger.ledger.causes import OUTAGES, lacks_primary
from scoreledger.ledger.events import Grade, RegradeGraded, TaskVersion
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replay import Replay
from scoreledger.ledger.trees.task_files import TaskFiles
from scoreledger.runner.harbor.host import regrade
from scoreledger.text import listed


async def reverify(
    replay: Replay, grounds: regrade.VerifierAccess, ended: Try, task: TaskVersion, grade: Grade
) -> Comparison:
    assert ended.ending is not None
    try:
        if await replay.withholds(task.hidden_tree):
            return Comparison("reported", note=WITHHELD)
        files = await TaskFiles.of(task, replay.blobs, replay.hidden)
        if ended.ending.cause in OUTAGES or not await regrade.has_separate_verifier(files):
            return Comparison("reported", note="it has no separate verifier to run again")
        again = await regrade.verify_again(replay, ended, files, grounds)
    except InputError as error:
        return Comparison("not recomputed", note=str(error))
    if again.reward is None and not lacks_primary(again.rewards):
        return Comparison("not recomputed", note=f"the verifier failed here: {again.detail}")
    # The tables read the named rewards, so each of them is a score.
    named = grade.rewards if isinstance(grade, RegradeGraded) else ended.ending.rewards
    tolerance = task.rules.audit_tolerance if task.rules else 0.0
    differing = [
        name
        for name in sorted(named.keys() | again.rewards.keys())
        if not agrees(named.get(name), again.rewards.get(name), tolerance)
    ]
    if files.redacted:
        excuse = LACKS_FILES
    elif agrees(grade.reward, again.reward, tolerance) and not differing:
        return Comparison("matches", again.reward, "by Harbor's regrade")
    elif not named or (grade.reward is None and not lacks_primary(named)):
        excuse = "the verifier failed the first time"
    elif not grounds.as_logged and (ended.spec.isolation != "bubblewrap" or ended.spec.settings):
        excuse = (
            f"it ran on {ended.spec.isolation} as its settings say, and here on plain bubblewrap"
        )
    elif not grounds.network and await regrade.wants_network(files):
        excuse = "its verifier had the network, which --allow-network gives it here"
    else:
        others = [name for name in differing if name != "reward" or grade.reward == again.reward]
        which = f", in the named rewards: {listed(others)}" if others else ""
        return Comparison("mismatch", again.reward, f"by Harbor's regrade{which}")
    return Comparison("not recomputed", again.reward, excuse)
