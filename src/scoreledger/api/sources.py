"""Writes out, and compares, what episodes ran on: the task, the prompts and the agent's code."""

import difflib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import msgspec

from scoreledger.api.snapshots import check_destination
from scoreledger.errors import InputError, RedactedError, did_you_mean
from scoreledger.lab.reader import Source
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import TaskVersion
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode, names_an_episode, short
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.file_names import decode_name
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.projections.comparison import episodes_of_side
from scoreledger.projections.database import Database
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.text import listed

type Warn = Callable[[str], None]

MOST_COMPARED_BYTES = 500_000  # of a file whose lines are compared
_PROMPT_KEY = re.compile(r"\w*(prompt|instructions?|template)")


class Difference(NamedTuple):
    path: str
    change: Literal["added", "removed", "changed"]
    diff: str | None  # unified. None where it is not text, is large, or is redacted.


@dataclass(frozen=True)
class _File:
    identity: object  # equal for equal content
    content: bytes | None


async def write_sources(source: Source, episode: str, destination: Path, warn: Warn) -> int:
    """Returns the number of files written."""
    check_destination(destination)
    async with source.replay() as log:
        spec = log.state.specs[find_episode(log.state, episode)]
        try:
            destination.mkdir(parents=True, exist_ok=True)
            for folder, version in _versions(log.state, spec).items():
                if (task := await _task_files(log, version, warn)).entries:
                    await task.restore(destination / folder)
                for path in sorted(task.redacted):
                    warn(f"left out {decode_name(path)}, which was redacted")
            for path, content in (await _agent_files(log, spec, warn)).items():
                (destination / path).parent.mkdir(parents=True, exist_ok=True)
                (destination / path).write_bytes(content)
        except OSError as error:
            raise InputError(f"cannot write to {destination}: {error.strerror}") from error
    return sum(len(files) for _, _, files in os.walk(destination))


async def diff_sources(source: Source, a: str, b: str | None, warn: Warn) -> list[Difference]:
    """Compares two episodes, arms or versions of a task, by default the task's last two."""
    async with source.replay() as log:
        if b is None:
            first, last = _last_two_versions(log.state, a)
            return await _diff_tasks(log, first, last, "task", warn)
        if (earlier := _version_named(log.state, a)) and (later := _version_named(log.state, b)):
            return await _diff_tasks(log, earlier, later, "task", warn)
        before, after = await _specs_named(source, log.state, a, b)
        pairs = _by_task(before, after, warn)
        files = [await _agent_files(log, spec, warn) for spec in (pairs or [before + after])[0][:2]]
        found = list(_diff(*({at: _File(one, one) for at, one in of.items()} for of in files)))
        for old, new in pairs:
            folder = "task" if len(pairs) == 1 else f"tasks/{new.task}"
            found += await _diff_tasks(log, old, new, folder, warn)
        return found


async def _specs_named(source: Source, state: LabState, *names: str) -> list[list[EpisodeSpec]]:
    found, database = [], None
    for name in names:
        if names_an_episode(state, name):
            ids = [find_episode(state, name)]
        else:
            database = database or await Database.of(source)
            ids = episodes_of_side(database, name)
        found.append(list({state.specs[id_].task: state.specs[id_] for id_ in ids}.values()))
    return found


def _by_task(
    before: list[EpisodeSpec], after: list[EpisodeSpec], warn: Warn
) -> list[Sequence[EpisodeSpec]]:
    if len(before) == len(after) == 1:
        return [before + after]
    old, new = ({spec.task: spec for spec in side} for side in (before, after))
    if unpaired := sorted(old.keys() ^ new.keys()):
        warn(f"only one side has {listed(unpaired)}")
    return [(old[task], new[task]) for task in sorted(old.keys() & new.keys())]


def _version_named(state: LabState, name: str) -> EpisodeSpec | None:
    """Finds the version named TASK@DIGEST, as `report` prints it."""
    return {f"{one.task}@{short(one.task_digest)}": one for one in state.specs.values()}.get(name)


def _last_two_versions(state: LabState, task: str) -> list[TaskVersion]:
    versions: dict[str, TaskVersion] = {}
    for sweep_id in state.plan_order:
        for spec in state.sweeps[sweep_id].specs.values():
            if spec.task == task and spec.id in state.specs:
                for version in _versions(state, spec).values():
                    versions.pop(version.task_digest, None)
                    versions[version.task_digest] = version
    if not versions:
        fix = did_you_mean(task, state.task_versions, "name a task, or two episodes or arms")
        raise InputError(f"no task {task!r}: {fix}")
    if len(versions) == 1:
        raise InputError(f"the log has one version of {task}: name two episodes or arms")
    return list(versions.values())[-2:]


def _versions(state: LabState, spec: EpisodeSpec) -> dict[str, TaskVersion]:
    """The task that it ran on, and any that regraded it, by folder."""
    episode = state.episodes[spec.id]
    regraded = episode.current.regraded if episode.tries else None
    return {"task": spec} | ({"regraded-task": regraded.start} if regraded else {})


async def _task_files(log: Replay, task: TaskVersion, warn: Warn) -> TaskFiles:
    name = f"the task {task.task}" if isinstance(task, EpisodeSpec) else "the regrade's task"
    if not log.reads_hidden and (task.private_tree or task.hidden_tree):
        warn(f"only a judge's credentials can read the scorer and the solution of {name}")
        task = msgspec.structs.replace(task, private_tree=None, hidden_tree=None)
    if is_withheld := await log.withholds(task.hidden_tree):
        warn(f"the hidden files of {name} are withheld")
    files = await TaskFiles.of(task, log.blobs, log.hidden, with_hidden=not is_withheld)
    if not files.entries:
        warn(f"the log has no files of {name}, since its episode was imported or simulated")
    return files


async def _agent_files(log: Replay, spec: EpisodeSpec, warn: Warn) -> dict[str, bytes]:
    """Returns files by path. A prompt gets its own file, so that its lines can be compared."""
    record = AgentRecord({}, "", [], [])
    try:
        record = msgspec.json.decode(await log.blobs.get(spec.agent_ref), type=AgentRecord)
    except (RedactedError, msgspec.DecodeError):
        warn(f"the agent of episode {short(spec.id)} is redacted, or was never logged")
    files: dict[str, bytes] = {}
    for file in (one for one in record.files if one.script is not None):
        files[_free_path(files, "agent", file.word)] = file.script or b""

    def without_prompts(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: without_prompts(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [without_prompts(item, key) for item in value]
        if not (isinstance(value, str) and _PROMPT_KEY.fullmatch(key)):
            return value
        files[path := _free_path(files, "prompts", f"{key}.txt")] = value.encode(errors="replace")
        return f"see {path}"

    settings = {
        "agent": without_prompts(record.config),
        "files_not_logged": {one.word: one.sha256 for one in record.files if one.script is None},
        "isolation": spec.isolation,
        "trial": without_prompts(spec.settings or {}),
        "budget": msgspec.to_builtins(spec.limits),
        "tags": spec.tags,
    }
    text = json.dumps(settings, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    return files | {"settings.json": text.encode(errors="replace")}


def _free_path(taken: dict[str, bytes], folder: str, word: str) -> str:
    """The word may be a stranger's, and may name any place."""
    parts = PurePosixPath(word.replace("\0", "")).parts
    is_inside = not word.startswith(("/", "~", "$")) and ".." not in parts
    inner = [
        part for part in (parts if is_inside else parts[-1:]) if part.strip("/") not in ("", "..")
    ]
    path = first = PurePosixPath(folder, *inner or ["file"])
    for number in range(2, len(taken) + 2):
        if str(path) in taken:
            path = first.with_name(f"{first.stem}-{number}{first.suffix}")
    return str(path)


async def _diff_tasks(
    log: Replay, old: TaskVersion, new: TaskVersion, folder: str, warn: Warn
) -> list[Difference]:
    if old.task_digest == new.task_digest:
        return []
    tasks = [await _task_files(log, one, warn) for one in (old, new)]
    sides: list[dict[str, _File]] = [{}, {}]
    for side, task, other in zip(sides, tasks, reversed(tasks), strict=True):
        for path, entry in task.entries.items():
            twin, content = other.entries.get(path), None
            if entry.kind != "file" or (twin and twin.pieces == entry.pieces):
                continue
            if entry.size <= MOST_COMPARED_BYTES:
                with suppress(RedactedError):
                    content = b"".join([await task.piece(ref) for ref in entry.pieces])
            side[f"{folder}/{decode_name(path)}"] = _File(content or entry.pieces, content)
    found = list(_diff(*sides))
    is_withheld = [await log.withholds(one.hidden_tree) for one in (old, new)]
    if any(is_withheld) and old.hidden_tree != new.hidden_tree:
        found.append(Difference(f"{folder}: its hidden files", "changed", None))
    return found


def _diff(old: dict[str, _File], new: dict[str, _File]) -> Iterator[Difference]:
    absent = _File(None, b"")
    for path in sorted(old.keys() | new.keys()):
        before, after = old.get(path, absent), new.get(path, absent)
        if before.identity == after.identity:
            continue
        text = None
        if (a := _lines(before)) is not None and (b := _lines(after)) is not None:
            text = "\n".join(difflib.unified_diff(a, b, f"a/{path}", f"b/{path}", lineterm=""))
        kind: Literal["added", "removed", "changed"] = (
            "added" if before is absent else "removed" if after is absent else "changed"
        )
        yield Difference(path, kind, text or None)


def _lines(file: _File) -> list[str] | None:
    if file.content is None or len(file.content) > MOST_COMPARED_BYTES or b"\0" in file.content:
        return None
    text = file.content.decode(errors="backslashreplace")
    return text.removesuffix("\n").split("\n") if text else []
