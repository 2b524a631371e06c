"""Runs an audit, and prints its counts and then its findings."""

import os
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from scoreledger.cli.declared_rules import rules_difference
from scoreledger.cli.options import Format
from scoreledger.cli.render import audit as audit_summary
from scoreledger.cli.render import audit as timelines
from scoreledger.cli.render.formats import as_markdown, show
from scoreledger.cli.render.output import say
from scoreledger.cli.render.verification import labelled, verification_lines
from scoreledger.cli.reverifying import reverify
from scoreledger.judge.audit.auditor import UNFINISHED, Auditor
from scoreledger.judge.audit.findings import Audit, Outcome, unscored
from scoreledger.judge.audit.sandboxes import AuditSandboxes, Runtimes
from scoreledger.judge.history import History
from scoreledger.lab.reader import Source
from scoreledger.lab.verify import verified
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import (
    episodes_of_sweeps,
    find_episodes,
    find_sweeps,
    names_an_episode,
)
from scoreledger.ledger.payloads import read_ahead
from scoreledger.runner.harbor.host import regrade
from scoreledger.text import printable

_MOST_AT_ONCE = 4
_NOT_BUNDLED = "its episode is not in this bundle"


class Permissions(NamedTuple):
    network: bool
    no_sandbox: bool


async def run_audit(
    source: Source, name: str | None, given: Permissions, output: Format
) -> Outcome:
    place = source.place if isinstance(source.place, Path) else source.place.root
    is_trusted = source.is_own or given.no_sandbox
    grounds = regrade.VerifierAccess(is_trusted, network=is_trusted or given.network)
    with History() as history, Runtimes() as runtimes:
        containment = AuditSandboxes(
            place, source.is_own, given.no_sandbox, given.network, runtimes
        )
        async with verified(source, lambda _, event, __: history.note(event)) as found:
            replay = found.replay
            checks = partial(reverify, replay, grounds), partial(rules_difference, replay)
            auditor = Auditor(replay, history, containment, *checks)
            audit = await _audit_all(auditor, replay.state, name)
            lines = [
                audit_summary.headline(audit),
                *audit_summary.details(audit, replay.state.episodes, bool(source.published)),
                *verification_lines(source, found),
            ]
        _print(audit, history, list(map(labelled, lines)), output)
    return audit.outcome


async def _audit_all(auditor: Auditor, state: LabState, name: str | None) -> Audit:
    from rich.console import Console
    from rich.progress import Progress

    audit = Audit()
    chosen = list(state.episodes) if name is None else find_episodes(state, name)
    started = [id_ for id_ in chosen if state.episodes[id_].tries]
    unstarted = [id_ for id_ in chosen if not state.episodes[id_].tries]
    audit.absent += [(id_, unscored(UNFINISHED)) for id_ in unstarted]
    if name is not None and not names_an_episode(state, name):
        sweeps = find_sweeps(state, name)
        lacking = sorted(episodes_of_sweeps(state, sweeps) - {*chosen})
        withheld = [None] * sum(state.sweeps[id_].withheld for id_ in sweeps)
        audit.absent += [(id_, unscored(_NOT_BUNDLED)) for id_ in (*lacking, *withheld)]
    at_once = min(os.cpu_count() or 1, _MOST_AT_ONCE)
    terminal = Console(stderr=True)
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as progress:
        bar = progress.add_task("recomputing", total=len(started))
        async with aclosing(read_ahead(started, auditor.audit, at_once)) as audits:
            async for gradings in audits:
                audit.by_episode[gradings[0].of.spec.id] = gradings
                progress.advance(bar)
    return audit


def _print(audit: Audit, history: History, summary: list[str], output: Format) -> None:
    if output == Format.TABLE:
        print(*map(printable, summary), sep="\n")
        for gradings in audit.by_episode.values():
            timelines.print_episode(gradings, history, in_full=len(audit.by_episode) == 1)
        if audit.by_episode:
            print(f"\n{summary[0]}")  # the first line may have scrolled away
        return
    if output == Format.MARKDOWN:
        print(*(f"- {as_markdown(' '.join(line.split()))}" for line in summary), "", sep="\n")
    else:
        for line in summary:
            say(line)
    show(timelines.all_findings(audit), output)
