"""Runs a task's verifier again with no agent: a separate one on a logged trial's artifacts, by
Harbor's regrade, and any other on the trial's last snapshot."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from typing import Any

import msgspec

from scoreledger.errors import InputError
from scoreledger.files import decode_text, remove_folder
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.ledger.trees.manifest import PIECE_BYTES, Entry, read_manifest
from scoreledger.ledger.trees.restore import restore_entries, restore_tree
from scoreledger.ledger.trees.task_from_trees import MAX_BYTES, TaskFiles
from scoreledger.runner.agents.secrets import fill_in
from scoreledger.runner.environments.docker import cleanup
from scoreledger.runner.harbor.host.code_access import variables_for
from scoreledger.runner.harbor.protocol import CodeAccess, child_command
from scoreledger.runner.traces.files import TRIALS, tail_of
from scoreledger.system import bubblewrap
from scoreledger.system.docker_engine import EngineError, owner_id
from scoreledger.system.process_launcher import FORK_SERVER

_SHUTDOWN_SEC = 30.0
_SNAPSHOT_AGENT = "scoreledger.runner.harbor.trial.snapshot_agent:SnapshotAgent"
_NEEDED_FILES = ("result.json", "artifacts", "agent", "steps")


async def verify_again(replay: Replay, ended: Try, files: TaskFiles, access: CodeAccess) -> Ending:
    """Runs a separate verifier. `files` are the task's. With no reward, the detail says why."""

    async def from_artifacts(scratch: Path) -> dict[str, Any]:
        if (trial := await _restore_trial(replay, ended, scratch / "source")) is None:
            raise InputError("its trial's artifacts are not on the log")
        return {"source_trial": {"action": "regrade", "type": "local", "path": str(trial)}}

    if "session" in ended.partial:  # a verifier would fail the agent for what is missing
        raise InputError("its last snapshot left out some of the trial's files")
    return await _verify(ended, files, access, from_artifacts)


async def verify_snapshot(replay: Replay, ended: Try, files: TaskFiles) -> Ending:
    """Only for the user's own lab. The sandbox is the task's image, with the snapshot's folders."""

    async def from_snapshot(scratch: Path) -> dict[str, Any]:
        for name, tree in (("work", ended.work_tree), ("session", ended.session_tree)):
            await restore_tree(tree, replay.blobs.get, scratch / "snapshot" / name)
        settings = {"snapshot": str(scratch / "snapshot")}
        return {"agent": {"import_path": _SNAPSHOT_AGENT, "kwargs": settings}}

    if ended.partial:
        raise InputError("its last snapshot left out some files")
    if TaskToml.parse(await _toml(files)).data.get("steps"):
        raise InputError("its last snapshot shows only the last of its steps")
    return await _verify(ended, files, CodeAccess(as_logged=True), from_snapshot)


async def _verify(
    ended: Try,
    files: TaskFiles,
    access: CodeAccess,
    what_to_grade: Callable[[Path], Awaitable[dict[str, Any]]],
) -> Ending:
    from scoreledger.runner.harbor import task_copy
    from scoreledger.runner.harbor.settings import environment_config

    if not access.as_logged and (obstacle := bubblewrap.why_unavailable()):
        return Ending("environment", detail=obstacle)
    scratch = Path(mkdtemp(prefix="regrade-"))
    try:
        task = scratch / "task" / task_copy.folder_name(ended.spec.task)
        await files.restore(task)
        task_copy.adapt(task, is_judged=False)
        name = ended.spec.isolation if access.as_logged else "bubblewrap"
        settings = fill_in(ended.spec.settings or {}) if access.as_logged else {}
        options = {"scratch": str(scratch), "offline": not access.network}
        config = settings | {
            "environment": environment_config(name, settings, **options),
            "task": {"path": str(task)},
            "trial_name": cleanup.trial_name(task.name, owner_id(scratch)),
            "trials_dir": str(scratch / "trials"),
        }
        return await _run(config | await what_to_grade(scratch), access, scratch)
    finally:
        if access.as_logged and ended.spec.isolation == "docker":
            with suppress(EngineError):
                await asyncio.to_thread(cleanup.remove_sandboxes, owner_id(scratch))
        await asyncio.to_thread(remove_folder, scratch)


async def has_separate_verifier(files: TaskFiles) -> bool:
    from harbor.trial.regrade import check_task_regradable

    with TemporaryDirectory() as folder, suppress(ValueError):
        Path(folder, "task.toml").write_text(decode_text(await _toml(files)), "utf-8")
        return check_task_regradable(Path(folder)) is None
    return False


async def wants_network(files: TaskFiles) -> bool:
    from harbor.models.task.config import NetworkMode, TaskConfig

    config = TaskConfig.model_validate(TaskToml.parse(await _toml(files)).data)
    modes = []
    for verifier in [step.verifier for step in config.steps or ()] or [config.verifier]:
        environment = verifier.environment or config.verifier.environment or config.environment
        modes.append(verifier.network_mode or environment.network_mode)
    return any(mode != NetworkMode.NO_NETWORK for mode in modes)


async def _toml(files: TaskFiles) -> bytes:
    toml = files.entries.get("task.toml")
    return await files.piece(toml.pieces[0]) if toml and toml.pieces else b""


async def _restore_trial(replay: Replay, ended: Try, folder: Path) -> Path | None:
    def is_needed(entry: Entry) -> bool:
        top, *inner = entry.path.split("/")
        in_trial = inner[1:]
        if top != TRIALS or (in_trial and in_trial[0] not in _NEEDED_FILES):
            return False
        # A verifier grades the artifacts, and can do without a log of the agent's.
        is_log = "agent" in in_trial[:1] + in_trial[2:3]  # agent/, or steps/NAME/agent/
        return not (is_log and replay.state.redacted.keys() & set(entry.pieces))

    entries = list(filter(is_needed, await read_manifest(ended.session_tree, replay.blobs.get)))
    if sum(len(entry.pieces) - 1 for entry in entries if entry.pieces) * PIECE_BYTES > MAX_BYTES:
        raise InputError(f"a trial's artifacts are over {MAX_BYTES >> 30} GiB")
    await restore_entries(entries, replay.blobs.get, folder)
    for path in list(folder.rglob("*")):
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
            path.unlink()
    return next((found.parent for found in folder.glob(f"{TRIALS}/*/result.json")), None)


async def _run(config: dict[str, Any], access: CodeAccess, scratch: Path) -> Ending:
    log = scratch / "log"
    with TemporaryFile() as question, TemporaryFile() as answer, log.open("wb") as output:
        question.write(msgspec.json.encode(config))
        question.seek(0)
        tree = FORK_SERVER.start(
            child_command("regrade"),
            _SHUTDOWN_SEC,
            stdin=question,
            stdout=answer,
            stderr=output,
            cwd=Path.cwd() if access.as_logged else scratch,
            env=variables_for(access) | {"HARBOR_TELEMETRY": "0"},
        )
        try:
            await tree.wait()
            answer.seek(0)
            return msgspec.json.decode(answer.read(), type=Ending)
        except msgspec.DecodeError:
            said = tail_of(log).rpartition("\n")[2]
            return Ending("environment", detail=said or "Harbor failed")
        finally:
            await tree.stop()
