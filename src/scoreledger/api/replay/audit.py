"""The replays of an audit: which rewards get one, on which task, and how far it has come."""

import asyncio
import hmac
import itertools
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from scoreledger.api.replay.own_tasks import OwnTasks, differing_files
from scoreledger.api.replay.recordings import Recordings
from scoreledger.api.replay.reproduce import reproduce
from scoreledger.api.replay.sample import NOT_IN_SAMPLE, Sample
from scoreledger.api.replay.scratch_lab import ScratchLab, scratch_lab, why_not_replayable
from scoreledger.errors import InputError
from scoreledger.judge.audit.findings import (
    ON_LOGGED_TASK,
    OTHER_TASK,
    Comparison,
    Grading,
    Rewards,
)
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.replay_state import Replay
from scoreledger.projections.transcripts.messages import Transcripts
from scoreledger.runner.harbor.protocol import CodeAccess
from scoreledger.text import counted, listed

_UNSEEN_BY_AGENT = re.compile(r"(steps/[^/]+/)?(tests|solution)/")


@dataclass(frozen=True)
class ReplayOptions:
    own_tasks: OwnTasks | None
    sample: int | None
    concurrent: int
    progress: Callable[[int, int], None]
    note: Callable[[str], None]
    transcripts: Transcripts | None


async def audit_by_replay(
    log: Replay,
    recordings: Recordings,
    episodes: Mapping[str, list[Grading]],
    access: CodeAccess,
    options: ReplayOptions,
) -> Sample | None:
    """Replaces what the gradings say of their rewards."""
    if options.own_tasks:
        options.own_tasks.pair_with({log.state.specs[id_].task for id_ in episodes})
    # Those that cannot be replayed are drawn too, or a false reward could hide among them.
    drawn_from = [id_ for id_, gradings in episodes.items() if any(map(_wants_replay, gradings))]
    asked = [log.anchor.text, sorted(episodes), options.sample, access.network, access.as_logged]
    saved = _SavedResults(Path(access.cache, f"{digest(asked)[:32]}.jsonl"))
    chosen = sorted(drawn_from, key=saved.lot)[: options.sample]
    for grading in (one for id_ in {*drawn_from} - {*chosen} for one in episodes[id_]):
        if grading.reward and grading.reward.result == "reported":
            grading.reward = grading.reward._replace(note=NOT_IN_SAMPLE)
    if saved.results:
        options.note(f"continuing an audit that was stopped: {len(saved.results):,} replayed")
    slots, done = asyncio.Semaphore(options.concurrent), itertools.count(1)

    async def check(lab: ScratchLab, episode_id: str) -> None:
        async with slots:
            for grading in filter(_wants_replay, episodes[episode_id]):
                is_latest = grading is _latest(episodes[episode_id])
                own = options.own_tasks if is_latest else None
                grading.reward = found = await _replay(lab, log, grading, own, saved)
                if options.own_tasks and not is_latest and found.result == "reproduced":
                    grading.reward = found._replace(note=ON_LOGGED_TASK)
        options.progress(count := next(done), len(chosen))
        options.note(f"episode {short(episode_id)}: {found.result} [{count:,}/{len(chosen):,}]")

    options.progress(0, len(chosen))
    async with scratch_lab(log, recordings, access, options.transcripts) as lab:
        try:
            async with asyncio.TaskGroup() as group:
                for episode_id in chosen:
                    group.create_task(check(lab, episode_id))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        except asyncio.CancelledError:
            finished = counted(len(saved.results), "replay")
            options.note(f"stopped after {finished}: run this again for the rest")
            raise
    saved.remove()
    for gradings in episodes.values() if options.own_tasks else ():
        assert options.own_tasks
        await _doubt_other_task(log, _latest(gradings), options.own_tasks)
    size, of = len(chosen), len(drawn_from)
    return Sample(size, of) if options.sample and size < of else None


def _latest(gradings: Sequence[Grading]) -> Grading:
    return next((one for one in reversed(gradings) if one.grade), gradings[-1])


def _wants_replay(grading: Grading) -> bool:
    """A reward that a scorer confirms gets one too: it shows who made the submission."""
    found, ended = grading.reward, grading.of
    if not (grading.grade and found):
        return False
    if ended.spec.evidence == "reported" and found.result in ("reported", "not recomputed"):
        return True
    return found.result == "matches" and not why_not_replayable(ended)


async def _replay(
    lab: ScratchLab, log: Replay, grading: Grading, own: OwnTasks | None, saved: "_SavedResults"
) -> Comparison:
    ended, before = grading.of, grading.reward
    assert grading.grade and before
    if why := why_not_replayable(ended):
        return before._replace(note=why) if before.result == "reported" else before
    try:
        task = own.named(ended.spec.task) if own else await lab.logged_task(grading.task)
        key = f"{ended.spec.id} {ended.start.try_number} {grading.regrade} {task.digest}"
        files = await differing_files(log, grading.task, task) if own else []
        if key not in saved.results:
            prepared = await lab.prepare(ended, task, is_own_task=own is not None)
            logged = Rewards.of(ended, grading.grade, task.rules)
            is_same = all(map(_UNSEEN_BY_AGENT.match, files))
            found = await reproduce(lab, prepared, ended, logged, is_same_sandbox=is_same)
            if found.result == "not recomputed":
                return found
            saved.add(key, found)
        found = saved.results[key]
        if files:
            said, _, diff = found.note.partition(":\n")
            said = f"{said}; " * bool(said) + f"{OTHER_TASK} in {listed(files)}"
            return found._replace(note=said + f":\n{diff}" * bool(diff))
    except InputError as error:
        return Comparison("not recomputed", note=str(error))
    return found


async def _doubt_other_task(log: Replay, grading: Grading, own: OwnTasks) -> None:
    """For a reward that was recomputed by the publisher's scorer, and not replayed."""
    if (found := grading.reward) and found.result == "matches":
        try:
            files = await differing_files(log, grading.task, own.named(grading.of.spec.task))
            why = f"its task differs from yours in {listed(files)}" if files else None
        except InputError as error:
            why = str(error)
        if why:
            grading.reward = found._replace(result="not recomputed", note=why)


class _SavedResults:
    """An unfinished audit's results, and the auditor's own seed for its sample."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (path.exists() and path.stat().st_size):
            path.write_text(secrets.token_hex(16))
        self._seed, *lines = path.read_bytes().splitlines()
        self.results = dict(_decoded(lines))

    def lot(self, episode_id: str) -> bytes:
        return hmac.digest(self._seed, episode_id.encode(), "sha256")

    def add(self, key: str, found: Comparison) -> None:
        self.results[key] = found
        with self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode((key, found)))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _decoded(lines: Sequence[bytes]) -> Iterator[tuple[str, Comparison]]:
    for line in lines:
        with suppress(msgspec.DecodeError):  # a crash may have cut it short
            yield msgspec.json.decode(line, type=tuple[str, Comparison])
