"""Verifies a lab or a bundle, and recomputes its scores.

The judge's Auditor runs the scorers. This module chooses the episodes, decides where their code may
run, and adds the checks that need the runner: Harbor's verifiers, a task's task.toml, and replays.
"""

import asyncio
import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from scoreledger.api.receipts import TrustedParties
from scoreledger.api.replay.recordings import Recordings
from scoreledger.api.replay.sample import Sample
from scoreledger.api.verify import Verification, summarize
from scoreledger.errors import InputError
from scoreledger.judge.audit.auditor import LACKS_FILES, UNFINISHED, WITHHELD, Auditor
from scoreledger.judge.audit.findings import (
    PROVING,
    Comparison,
    Finding,
    Grading,
    Result,
    Rewards,
    unscored,
)
from scoreledger.judge.audit.sandboxes import AuditSandboxes, Runtimes
from scoreledger.judge.logged_submissions import History
from scoreledger.lab.reader import Source
from scoreledger.lab.verify import verified
from scoreledger.ledger import events as ev
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.end_causes import OUTAGES, lacks_primary
from scoreledger.ledger.episode_spec import EpisodeSpec, Rules
from scoreledger.ledger.failures.categories import counts_against_agent
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import (
    episodes_of_sweeps,
    find_episodes,
    find_sweeps,
    names_an_episode,
)
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.salted_payloads import read_ahead
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.projections.transcripts.messages import Transcripts
from scoreledger.runner.harbor.host import regrade as harbor
from scoreledger.runner.harbor.host.code_access import access_for
from scoreledger.runner.harbor.protocol import CodeAccess
from scoreledger.text import listed

_MAX_EPISODES_AT_ONCE = 4
_NOT_BUNDLED = "its episode is not in this bundle"
_RESTORED_IN_PART = "it is left out, since the judge says that it was restored only in part"
# The rules that bear on a score, once a submission has been admitted.
_SCORING_RULES = (
    *("scorer", "final_scorer", "artifact", "counts", "success_threshold", "no_submission_reward"),
    *("scorer_timeout_sec", "scorer_memory_mb", "python", "packages", "audit_tolerance"),
)


class AuditedScore(NamedTuple):
    """A row of `audit --format json`."""

    episode_id: str | None  # None where a bundle withholds the episode's plan
    try_number: int | None
    regrade: int  # 0 for the first grading
    kind: Literal["submission", "grade"]
    n: int | None
    t: float | None
    logged: float | None
    recomputed: float | None
    result: Result
    note: str | None
    anchored: bool  # whether the given checkpoint covers it


class AuditedEpisode(NamedTuple):
    gradings: list[Grading]
    corrections: list[ev.Event]


@dataclass(frozen=True)
class AuditResult:
    """It is true only if it is proved: there are scores, and all were recomputed and match."""

    outcome: Literal["proved", "mismatch", "not proved"]
    matched: int  # with those that a replay reproduced
    mismatched: int
    not_recomputed: int  # with those that diverged
    scores: list[AuditedScore] = field(repr=False)
    verification: Verification = field(repr=False)
    # No scorer can confirm which episodes count, or that a retry was due.
    not_counted: list[str] = field(repr=False)
    retried: list[str] = field(repr=False)
    details: dict[str, AuditedEpisode] = field(repr=False)  # for the command's report; not public
    sample: Sample | None = None
    replays: Literal["logged tasks", "own tasks"] | None = field(
        default=None, repr=False
    )  # for it too

    def __bool__(self) -> bool:
        return self.outcome == "proved"


def audit(
    source: Source,
    name: str | None = None,
    *,
    episodes: Collection[str] | None = None,
    trusted: TrustedParties | None = None,
    allow_network: bool = False,
    unsafe_no_sandbox: bool = False,
    replay: bool = False,
    tasks: Sequence[str | os.PathLike[str]] = (),
    sample: int | None = None,
    concurrent: int | None = None,
    progress: Callable[[str, int, int], None] = lambda *_: None,
    note: Callable[[str], None] = lambda _: None,
    transcripts: Transcripts | None = None,
) -> AuditResult:
    """Audits the sweep or episode `name`, these finished `episodes`, or everything. `progress` gets
    what is being done, and the episodes done and due. `transcripts` gets those of the replays.

    Unless the lab is the caller's own and trusted, its code runs only in a sandbox, and offline.
    """
    folder = source.place if isinstance(source.place, Path) else source.place.root
    at_once = concurrent or min(os.cpu_count() or 1, _MAX_EPISODES_AT_ONCE)
    if (tasks or sample is not None) and not replay:
        raise InputError(f"{'--task' if tasks else '--sample'} is for replays: add --replay")
    if sample is not None and not (isinstance(sample, int) and sample > 0):
        raise InputError("--sample must be a number of episodes, from 1")
    if replay:  # it loads Harbor
        from scoreledger.api.replay.audit import ReplayOptions, audit_by_replay
        from scoreledger.api.replay.own_tasks import OwnTasks

        own_tasks = OwnTasks(tasks) if tasks else None
        options = ReplayOptions(
            own_tasks, sample, at_once, partial(progress, "replaying"), note, transcripts
        )

    def visit(record: Record, event: ev.Event, state: LabState) -> None:
        history.note(event)
        if replay:
            recordings.note(record, event, state)

    async def run(sandboxes: AuditSandboxes) -> AuditResult:
        async with verified(source, visit) as found:
            log, state = found.replay, found.replay.state
            access = access_for(
                digest(str(log.keys[-1]))[:16],
                is_trusted=source.is_own or unsafe_no_sandbox,
                allow_network=allow_network,
            )
            check_rules = partial(_rules_difference, log)
            reverify = partial(_audit_verifier, log, access)
            auditor = Auditor(log, history, sandboxes, reverify, check_rules)
            started, absent = (
                _choose_episodes(state, name) if episodes is None else ([*episodes], [])
            )
            audited: dict[str, list[Grading]] = {}
            progress("recomputing", 0, len(started))
            async with aclosing(read_ahead(started, auditor.audit, at_once)) as audits:
                async for gradings in audits:
                    audited[gradings[0].of.spec.id] = gradings
                    progress("recomputing", len(audited), len(started))
            drawn = None
            if replay:
                drawn = await audit_by_replay(log, recordings, audited, access, options)
            for id_, gradings in audited.items():
                for grading in gradings:
                    await auditor.doubt_other_rules(grading)
                _doubt_partial_restore(state.episodes[id_], gradings)
            details = {
                id_: AuditedEpisode(gradings, history.corrections[id_])
                for id_, gradings in audited.items()
            }
            result = _result(state, details, absent, summarize(source, found, trusted))
            return dataclasses.replace(
                result,
                sample=drawn,
                replays=("own tasks" if tasks else "logged tasks") if replay else None,
            )

    with History() as history, Recordings() as recordings, Runtimes() as runtimes:
        sandboxes = AuditSandboxes(
            folder, source.is_own, unsafe_no_sandbox, allow_network, runtimes
        )
        return asyncio.run(run(sandboxes))


def _choose_episodes(state: LabState, name: str | None) -> tuple[list[str], list[AuditedScore]]:
    """Returns the episodes that have started, and a row for each other one's missing reward."""
    chosen = list(state.episodes) if name is None else find_episodes(state, name)
    absent = [_row(id_, unscored(UNFINISHED)) for id_ in chosen if not state.episodes[id_].tries]
    if name is not None and not names_an_episode(state, name):
        sweeps = find_sweeps(state, name)
        lacking = sorted(episodes_of_sweeps(state, sweeps) - {*chosen})
        withheld = [None] * sum(state.sweeps[id_].withheld for id_ in sweeps)
        absent += [_row(id_, unscored(_NOT_BUNDLED)) for id_ in (*lacking, *withheld)]
    return [id_ for id_ in chosen if state.episodes[id_].tries], absent


def _doubt_partial_restore(episode: Episode, gradings: list[Grading]) -> None:
    """A failure after a partial restore is left out of every mean, and a success is not.

    A publisher could hide each failure that way, so a reward that matches proves nothing there.
    """
    if not episode.is_sealed or episode.result_of(episode.current).category != "partial_restore":
        return
    last = next(one for one in reversed(gradings) if one.reward)
    if last.reward and last.reward.result in PROVING:
        last.reward = last.reward._replace(result="not recomputed", note=_RESTORED_IN_PART)


def _result(
    state: LabState,
    details: dict[str, AuditedEpisode],
    absent: list[AuditedScore],
    verification: Verification,
) -> AuditResult:
    scores = [*_rows(details), *absent]
    counts = Counter(score.result for score in scores)
    matched = sum(counts[result] for result in PROVING)
    is_proved = 0 < matched == len(scores) and verification.receipts_proved is not False
    episodes = {id_: state.episodes[id_] for id_ in details}
    return AuditResult(
        outcome="mismatch" if counts["mismatch"] else "proved" if is_proved else "not proved",
        matched=matched,
        mismatched=counts["mismatch"],
        not_recomputed=len(scores) - matched - counts["mismatch"],
        scores=scores,
        verification=verification,
        not_counted=[id_ for id_, one in episodes.items() if one.is_sealed and not _counts(one)],
        retried=[id_ for id_, one in episodes.items() if len(one.tries) > 1],
        details=details,
    )


def _counts(episode: Episode) -> bool:
    category = episode.result_of(episode.current).category
    return not episode.is_excluded and (category is None or counts_against_agent(category))


def _rows(details: Mapping[str, AuditedEpisode]) -> Iterator[AuditedScore]:
    for id_, episode in details.items():
        for grading in episode.gradings:
            for found in grading.findings:
                yield _row(id_, found, grading.of.start.try_number, grading.regrade)


def _row(
    episode_id: str | None, found: Finding, try_number: int | None = None, regrade: int = 0
) -> AuditedScore:
    return AuditedScore(
        episode_id,
        try_number,
        regrade,
        kind="grade" if found.is_grade else "submission",
        n=found.n,
        t=found.t,
        logged=found.logged,
        recomputed=found.comparison.recomputed,
        result=found.comparison.result,
        note=found.comparison.note or None,
        anchored=found.is_anchored,
    )


async def _audit_verifier(
    replay: Replay, access: CodeAccess, ended: Try, task: ev.TaskVersion, grade: ev.Grade
) -> Comparison:
    """Runs a task's separate Harbor verifier again, and compares each reward that it gives."""
    assert ended.ending is not None
    try:
        if await replay.withholds(task.hidden_tree):
            return Comparison("reported", note=WITHHELD)
        files = await TaskFiles.of(task, replay.blobs, replay.hidden)
        if ended.ending.cause in OUTAGES or not await harbor.has_separate_verifier(files):
            return Comparison("reported", note="it has no separate verifier to run again")
        again = await harbor.verify_again(replay, ended, files, access)
    except InputError as error:
        return Comparison("not recomputed", note=str(error))
    if again.reward is None and not lacks_primary(again.rewards):
        return Comparison("not recomputed", note=f"the verifier failed here: {again.detail}")
    logged = Rewards.of(ended, grade, task.rules)
    differing = logged.differing(again.reward, again.rewards)
    if files.redacted:
        excuse = LACKS_FILES
    elif not differing:
        return Comparison("matches", again.reward, "by Harbor's regrade")
    elif not logged.named or (grade.reward is None and not lacks_primary(logged.named)):
        excuse = "the verifier failed the first time"
    elif not access.as_logged and (ended.spec.isolation != "bubblewrap" or ended.spec.settings):
        excuse = (
            f"it ran on {ended.spec.isolation} as its settings say, and here on plain bubblewrap"
        )
    elif not access.network and await harbor.wants_network(files):
        excuse = "its verifier had the network, which --allow-network gives it here"
    else:
        others = [name for name in differing if name != "reward" or grade.reward == again.reward]
        which = f", in the named rewards: {listed(others)}" if others else ""
        return Comparison("mismatch", again.reward, f"by Harbor's regrade{which}")
    return Comparison("not recomputed", again.reward, excuse)


async def _rules_difference(replay: Replay, task: ev.TaskVersion) -> str | None:
    """How the logged rules differ from those in the task's own task.toml, if they do.

    A digest covers only the files. Without this check, a publisher could log a benchmark's true
    digest beside another scorer's name, or a tolerance that any score is within.
    """
    is_withheld = await replay.withholds(task.hidden_tree)
    try:
        files = await TaskFiles.of(task, replay.blobs, replay.hidden, with_hidden=not is_withheld)
        if (toml := files.entries.get("task.toml")) is None:
            raise InputError("it has no task.toml")
        content = await files.piece(toml.pieces[0]) if toml.pieces else b""
        declared = TaskToml.parse(content).settings(files.entries)
    except InputError as error:
        return f"its rules cannot be checked: {error}"
    if isinstance(task, EpisodeSpec) and task.rescale not in (None, declared.rescale):
        return "its logged rescaling is not the one in its task.toml"
    if task.rules is None:
        return None
    for name in _SCORING_RULES:
        logged, true = getattr(task.rules, name), getattr(declared.rules or Rules(scorer=""), name)
        # A final scorer may itself be among the hidden files.
        if logged != true and not (is_withheld and name == "final_scorer"):
            return f"its logged {name} is {logged!r}, and its task's is {true!r}"
    return None
