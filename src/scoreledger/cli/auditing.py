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
from scoreledger.cli.reverifying import reverify
from scoreledger.cli.text import printable, say
from scoreledger.judge.audit.auditor import Auditor
from scoreledger.judge.audit.containment import Containment
from scoreledger.judge.audit.findings import Grading
from scoreledger.judge.history import History
from scoreledger.ledger.fold.lookup import find_episodes
from scoreledger.ledger.source import Source
from scoreledger.ledger.trees.read_ahead import read_ahead
from scoreledger.ledger.verification import verified
from scoreledger.runner.harbor import regrade

_MOST_AT_ONCE = 4


class Permissions(NamedTuple):
    network: bool
    no_sandbox: bool


async def run_audit(source: Source, name: str | None, given: Permissions, output: Format) -> bool:
    """Whether it found no mismatch."""
    place = source.place if isinstance(source.place, Path) else source.place.root
    containment = Containment(place, source.is_own, given.no_sandbox, given.network)
    is_trusted = source.is_own or given.no_sandbox
    grounds = regrade.Grounds(is_trusted, network=is_trusted or given.network)
    gradings: list[Grading] = []
    with History() as history:
        async with verified(source, lambda _, event, __: history.note(event)) as found:
            replay, state = found.replay, found.replay.state
            chosen = list(state.episodes) if name is None else find_episodes(state, name)
            auditor = Auditor(replay, history, containment, partial(reverify, replay, grounds))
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
