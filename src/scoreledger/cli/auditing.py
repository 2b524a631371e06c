"""Runs an audit, and prints each episode as it is done."""

import os
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from scoreledger.cli import timelines
from scoreledger.cli.attestation import attestation, laid_out
from scoreledger.cli.formats import show
from scoreledger.cli.options import Format
from scoreledger.cli.text import printable, say
from scoreledger.judge.audit.auditor import LACKS_FILES, WITHHELD, Auditor
from scoreledger.judge.audit.containment import Containment
from scoreledger.judge.audit.findings import Comparison, Grading, agrees
from scoreledger.judge.history import History
from scoreledger.ledger.causes import OUTAGES
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.events import TaskVersion
from scoreledger.ledger.fold.lookup import find_episodes
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replayed import Replay
from scoreledger.ledger.source import Source
from scoreledger.ledger.trees.read_ahead import read_ahead
from scoreledger.ledger.trees.tasks import TaskFiles
from scoreledger.ledger.verification import verified
from scoreledger.runner.harbor import regrade

_MOST_AT_ONCE = 4


class Permissions(NamedTuple):
    network: bool
    no_sandbox: bool


async def run_audit(source: Source, name: str | None, given: Permissions, output: Format) -> bool:
    """Whether it found no mismatch."""
    place = source.place if isinstance(source.place, Path) else source.place.root
    containment = Containment(place, source.is_own, given.no_sandbox)
    is_trusted = source.is_own or given.no_sandbox
    grounds = regrade.Grounds(is_trusted, network=is_trusted or given.network)
    gradings: list[Grading] = []
    with History() as history:
        async with verified(source, lambda _, event, __: history.note(event)) as found:
            replay, state = found.replay, found.replay.state
            chosen = list(state.episodes) if name is None else find_episodes(state, name)
            auditor = Auditor(replay, history, containment, partial(_reverify, replay, grounds))
            at_once = min(os.cpu_count() or 1, _MOST_AT_ONCE)
            async with aclosing(read_ahead(chosen, auditor.audit, at_once)) as audits:
                async for of_episode in audits:
                    gradings += of_episode
                    if output == Format.TABLE and of_episode:
                        timelines.print_episode(of_episode, history, in_full=len(chosen) == 1)
            lines = [
                *attestation(source, found),
                *timelines.summary(gradings, bool(source.published)),
            ]
    if output != Format.TABLE:
        show(timelines.all_findings(gradings), output)
    for line in map(laid_out, lines):
        (print if output == Format.TABLE else say)(printable(line))
    return not any(f.comparison.result == "mismatch" for one in gradings for f in one.findings)


async def _reverify(
    replay: Replay, grounds: regrade.Grounds, ended: Try, task: TaskVersion, logged: float | None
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
    if again.reward is None:
        return Comparison("not recomputed", note=f"the verifier failed here: {again.detail}")
    if agrees(logged, again.reward, task.rules.audit_tolerance if task.rules else 0.0):
        return Comparison("matches", again.reward, "by Harbor's regrade")
    if files.redacted:
        excuse = LACKS_FILES
    elif logged is None:
        excuse = "the verifier failed the first time"
    elif not grounds.as_logged and (ended.spec.isolation != "bubblewrap" or ended.spec.settings):
        excuse = (
            f"it ran on {ended.spec.isolation} as its settings say, and here on plain bubblewrap"
        )
    elif not grounds.network and await regrade.wants_network(files):
        excuse = "its verifier had the network, which --allow-network gives it here"
    else:
        return Comparison("mismatch", again.reward, "by Harbor's regrade")
    return Comparison("not recomputed", again.reward, excuse)
