"""Checks a submission against a leaderboard's rules, and computes its score.

`leaderboard check` takes a bundle, a lab, or a folder or archive of Harbor jobs. It ignores
episodes on other tasks. Each rule gives `pass`, `fail` or `unknown`. In JSON and CSV, a row also
lists the `episodes` at fault, and the row `score` has the number as its `value`.

The rules `scores` and `replay` run code in a sandbox, and only if no other rule fails. Harbor's
plugin does not use a task's scorer, so `scores` is `unknown` for such a run.

A plain Harbor job is not signed, and Harbor keeps nothing of a trial that it reruns. So `signature`
and `nothing_left_out` are `unknown`, and so are observed usage, replay and registration if the
rules ask for them. With `signed = false`, the job's own files are believed.

The workflow `examples/leaderboard/check-entry.yml` checks each new entry against the rules and
registrations from before the pull request. Do not merge a pull request that edits the workflow.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from scoreledger.api.leaderboard.from_log import entry_in_log
from scoreledger.api.leaderboard.recompute import recompute_scores
from scoreledger.api.leaderboard.registration import Registered, check_registration
from scoreledger.api.leaderboard.rules import Board
from scoreledger.api.unpacked import unpacked
from scoreledger.api.verify import Given, open_source
from scoreledger.errors import InputError, VerificationError
from scoreledger.files import user_path
from scoreledger.lab.reader import Source
from scoreledger.lab.verify import verified
from scoreledger.projections.leaderboard.checks import check_entry
from scoreledger.projections.leaderboard.entry import Entry, RuleResult
from scoreledger.projections.leaderboard.scores import Score, score_of
from scoreledger.runner.exchange.find_jobs import is_ours


@dataclass(frozen=True)
class CheckResult:
    """It is true only if every rule passes."""

    outcome: Literal["accepted", "rejected", "not proved"]
    score: float | None
    rules: list[RuleResult] = field(repr=False)
    # The rest is for the site, and not public.
    entry: Entry | None = field(default=None, repr=False)
    statistics: Score | None = field(default=None, repr=False)
    vouched: Sequence[str] = field(default=(), repr=False)
    recomputed: int = field(default=0, repr=False)  # attempts
    replayed: int = field(default=0, repr=False)

    def __bool__(self) -> bool:
        return self.outcome == "accepted"


def check_submission(
    submission: str | os.PathLike[str],
    board: Board,
    *,
    sweep: str | None = None,
    key: Given = None,
    allow_network: bool = False,
    note: Callable[[str], None] = lambda _: None,
) -> CheckResult:
    """`submission` is a bundle, a lab, or a folder or an archive of Harbor jobs."""
    rules, path, source = board.rules, user_path(submission), None
    if not ("://" in str(submission) or os.path.exists(path)):
        raise InputError(f"there is nothing at {path}: name a bundle, a lab or a Harbor job")
    if "://" in str(submission) or is_ours(path):
        source = open_source(os.fspath(submission), key, None)
        try:
            entry, registered = asyncio.run(_read_log(source, board, sweep))
        except VerificationError as error:
            return CheckResult("rejected", None, [RuleResult("signature", "fail", str(error), [])])
    else:
        entry = _read_jobs(path, board, sweep, key)
        registered = check_registration(None, entry, board)

    found = check_entry(entry, rules) + registered.rules
    # No code of a stranger's runs before the cheaper rules have passed, its tasks' digests too.
    may_run = all(one.result != "fail" for one in found)
    audit = recompute_scores(source, entry, rules, may_run, allow_network, note)
    score, row = score_of(entry, rules)
    found += [*audit.rules, row]
    results = {one.result for one in found}
    return CheckResult(
        "rejected" if "fail" in results else "not proved" if "unknown" in results else "accepted",
        row.value,
        found,
        entry,
        score,
        registered.evidence,
        audit.recomputed,
        audit.replayed,
    )


async def _read_log(source: Source, board: Board, sweep: str | None) -> tuple[Entry, Registered]:
    async with verified(source) as found:
        entry = await entry_in_log(source, found.replay, board, sweep)
        return entry, check_registration(found.replay, entry, board)


def _read_jobs(path: Path, board: Board, sweep: str | None, key: Given) -> Entry:
    from scoreledger.api.leaderboard.from_job import entry_in_jobs

    if sweep is not None or key is not None:
        raise InputError("--sweep and --key are for a lab or a bundle: leave them out for a job")
    with unpacked(path) as folder:
        return entry_in_jobs(folder, board.rules)
