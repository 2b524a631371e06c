"""Reads a run of Terminal-Bench's own harness, `tb run`, from before Harbor.

`is_resolved` is the reward, and `failure_mode` gives the `cause`:

- `agent_timeout` is `timeout`.
- `test_timeout` and `parse_error` are `verifier`.
- `agent_installation_failed` is `environment`, as is `unknown_agent_error` before the agent's turn.
- Any other is `agent_crash`.

Only Terminus's logs make a transcript. For other agents, you can search the start and end of
`panes/post-agent.txt`. Without `run_metadata.json` or `tb.lock`, the agent is `unknown`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from scoreledger.errors import InputError
from scoreledger.files import decode_text
from scoreledger.foreign_json import as_amount, as_count, as_name, as_time, part
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits
from scoreledger.ledger.events import EpisodeImported, Usage
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.exchange.archives import first_bytes
from scoreledger.runner.exchange.foreign_job import (
    ForeignJob,
    ForeignResult,
    ForeignTrial,
    logged_settings,
    names_for,
    with_rewards,
)
from scoreledger.runner.harbor.results import ending_for
from scoreledger.runner.traces.entries import (
    exception_entry,
    log_entries,
    step_entry,
    unreadable_entry,
)
from scoreledger.runner.traces.files import TrialFiles
from scoreledger.runner.traces.result_exceptions import Phase, TrialException

RESULTS, METADATA, LOCK = RUN_FILES = ("results.json", "run_metadata.json", "tb.lock")

_TRIAL_NAME = re.compile(r"(?P<task>.+)\.\d+-of-\d+\.(?P<run>.*)")
# Each failure mode, as the exception that Harbor has for it.
_FAILURES: dict[str, tuple[str, Phase]] = {
    "agent_timeout": ("AgentTimeoutError", "agent"),
    "test_timeout": ("VerifierTimeoutError", "verifier"),
    "parse_error": ("VerifierOutputParseError", "verifier"),
    "agent_installation_failed": ("AgentSetupError", "agent_setup"),
    "context_length_exceeded": ("ContextWindowExceededError", "agent"),
    "output_length_exceeded": ("OutputLengthExceededError", "agent"),
}
_NO_PART_OF_AGENT = ("model_name", "no_rebuild")
_KEPT_BYTES = 64 * 2**10  # of each end of a terminal's text


def is_results_file(path: Path) -> bool:
    """Whether it holds a run's results, under any name: people send them without their folder."""
    start = decode_text(first_bytes(path), "replace") if path.suffix.lower() == ".json" else ""
    return bool(re.search(r'"results"\s*:\s*\[\s*\{[^{]*"trial_name"', start))


def is_run(folder: Path) -> bool:
    files = TrialFiles(folder)
    return (
        files.has(LOCK)
        or {"run_id", "agent_name"} <= files.object_or_empty(METADATA).keys()
        or (files.has(RESULTS) and is_results_file(folder / RESULTS))
    )


def read_run(path: Path) -> ForeignJob:
    """`path` is a run's folder, or a file of results that stands alone."""
    is_folder = path.is_dir()
    files = TrialFiles(path if is_folder else path.parent)
    metadata, lock = (files.object_or_empty(one) if is_folder else {} for one in (METADATA, LOCK))
    kwargs = part(metadata, "agent_kwargs") | part(lock, "agent", "extra_kwargs")
    scrubber = Scrubber(kwargs)
    mask = scrubber.mask().for_records
    folders = _trial_folders(files) if is_folder else {}
    results = _results(files, RESULTS if is_folder else path.name, folders)

    names = [*results, *folders]
    run_id = next((found["run"] for one in names if (found := _TRIAL_NAME.fullmatch(one))), "")
    uuid = as_name(metadata.get("uuid"))
    key = uuid or digest(run_id)
    agent = as_name(metadata.get("agent_name")) or as_name(part(lock, "agent").get("name"))
    own = {name: value for name, value in kwargs.items() if name not in _NO_PART_OF_AGENT}
    # Two runs that do not name their agents must not be pooled as one agent's.
    given = {"name": agent, "kwargs": own} if agent else {"run": run_id}
    settings, agent_digest = logged_settings(given, scrubber)
    model = as_name(metadata.get("model_name")) or as_name(kwargs.get("model_name"))
    config = part(lock, "run_config")
    factor = as_amount(config.get("global_timeout_multiplier"))
    shared = EpisodeSpec(
        id="",
        task="",
        task_digest="",
        agent=agent or "unknown",
        agent_digest=agent_digest,
        model=model and mask.over_text(model),
        limits=Limits(as_amount(config.get("global_agent_timeout_sec")) or 0.0),
        executor="terminal-bench",
        settings=None if factor in (None, 1) else {"timeout_multiplier": factor},
        isolation="docker",
        evidence="imported",
        agent_ref="",
    )
    digests = {_task(one): _task_digest(one) for one in results.values()}
    trials = [
        _finished(name, result, shared, settings, folders.get(name), mask)
        for name, result in results.items()
    ]
    for name in sorted(folders.keys() - results.keys()):
        task = as_name(folders[name].parent.name) or "unknown"
        spec = msgspec.structs.replace(
            shared, task=task, task_digest=digests.get(task, digest(task)), key=name
        )
        source = EpisodeImported(tool="terminal-bench", trial=name, has_result=False)
        why = f"it has no readable {RESULTS}"
        trials.append(
            ForeignTrial(
                source=source, spec=spec, agent_config=settings, result=None, why_unreadable=why
            )
        )
    tasks, attempts = (as_count(metadata.get(one)) for one in ("dataset_size", "n_attempts"))
    return ForeignJob(
        names=names_for(as_name(path.name if is_folder else path.stem) or "run", path.parent),
        key=key,
        has_id=uuid is not None,
        numbers_attempts=False,
        trials=trials,
        planned=as_count((tasks or 0) * (attempts or 1)) or None,
        agents=1,
    )


def _trial_folders(files: TrialFiles) -> dict[str, Path]:
    return {
        name: folder
        for folder in sorted(files.folder.glob("*/*-of-*"))
        if os.path.isdir(folder) and Path(os.path.realpath(folder)) == folder
        if _TRIAL_NAME.fullmatch(name := as_name(folder.name) or "")
    }


def _results(files: TrialFiles, name: str, folders: dict[str, Path]) -> dict[str, dict[str, Any]]:
    """Results by trial. One whose sandbox failed is only in the run's own file, which may lag."""
    try:
        listed = part(files.json(name)).get("results")
    except ValueError as error:
        if not folders and files.has(name):
            raise InputError(f"in {files.folder}, {error}: ask for it again") from error
        listed = None
    found = {
        trial: one
        for one in map(part, listed if isinstance(listed, list) else [])
        if (trial := as_name(one.get("trial_name"))) and "is_resolved" in one
    }
    for trial in sorted(folders.keys() - found.keys()):
        if "is_resolved" in (own := TrialFiles(folders[trial]).object_or_empty(RESULTS)):
            found[trial] = own
    return found


def _finished(
    name: str,
    written: dict[str, Any],
    shared: EpisodeSpec,
    settings: dict[str, Any],
    folder: Path | None,
    mask: Mask,
) -> ForeignTrial:
    raised, resolved = _exception_in(written), written["is_resolved"]
    rewards = {"reward": float(resolved)} if isinstance(resolved, bool) else {}
    start, end = (as_time(written.get(f"agent_{one}_at")) for one in ("started", "ended"))
    sent, received = (as_count(written.get(f"total_{one}_tokens")) for one in ("input", "output"))
    result = ForeignResult(
        ending=with_rewards(ending_for(raised) if raised else Ending("completed"), rewards),
        seconds=round(max(end - start, 0.0), 6) if start and end else 0.0,
        # An installed agent gives 0, whatever it used.
        usage=Usage(sent, received) if sent or received else Usage(),
        was_verified=bool(rewards),
        points=list,
        entries=partial(_entries, written, raised, folder, mask),
    )
    source = EpisodeImported(
        tool="terminal-bench",
        trial=name,
        trial_id=as_name(written.get("id")) or as_name(written.get("uuid")),
        started_at=as_time(written.get("trial_started_at")),
        finished_at=as_time(written.get("trial_ended_at")),
        has_result=True,
        result_digest=result.digest(),
    )
    spec = msgspec.structs.replace(
        shared, task=_task(written), task_digest=_task_digest(written), key=name
    )
    return ForeignTrial(source=source, spec=spec, agent_config=settings, result=result)


def _task(written: dict[str, Any]) -> str:
    return as_name(written.get("task_id")) or "unknown"


def _task_digest(written: dict[str, Any]) -> str:
    """A run holds nothing of a task but its instruction."""
    return digest([_task(written), str(written.get("instruction"))])


def _exception_in(written: dict[str, Any]) -> TrialException | None:
    mode = (as_name(written.get("failure_mode")) or "unset").lower()
    if mode in ("unset", "none"):
        return None
    # The harness blames the agent for its own errors too, as when an image does not build.
    has_run = written.get("agent_started_at") or written["is_resolved"] is not None
    if mode == "unknown_agent_error" and not has_run:
        return TrialException("HarnessError", f"{mode}, with no agent's turn", "environment")
    kind, phase = _FAILURES.get(mode, ("AgentError", "agent"))
    return TrialException(kind, mode, phase)


def _entries(
    written: dict[str, Any], raised: TrialException | None, folder: Path | None, mask: Mask
) -> Iterator[TraceEntry]:
    files = TrialFiles(folder, mask) if folder else None
    if files and (turns := files.matching("agent-logs", "episode-*/prompt.txt")):
        yield from _terminus_steps(files, turns)
    else:
        # No reader can tell commands from output here, so `review` must not call it whole.
        screen = _text(files, "panes/post-agent.txt") if files else ""
        said = mask.over_text(str(written.get("instruction") or ""))
        step = {"source": "terminal", "message": said} | (_observed(screen) if screen else {})
        yield step_entry(step, "agent/post-agent.txt")
    if files and files.has(pane := "panes/post-test.txt"):
        with suppress(OSError):
            for entry in log_entries(files, pane, head=_KEPT_BYTES, tail=_KEPT_BYTES):
                yield msgspec.structs.replace(entry, file="verifier/post-test.txt")
    if tests := [str(one).lower() for one in part(written, "parser_results").values()]:
        counts = {"passed": tests.count("passed"), "failed": len(tests) - tests.count("passed")}
        yield TraceEntry("trial.tests", f"verifier/{RESULTS}", data=counts)
    if raised:
        yield exception_entry(raised, RESULTS)


def _terminus_steps(files: TrialFiles, prompts: list[str]) -> Iterator[TraceEntry]:
    """Each prompt after the first is what the terminal showed."""
    yield step_entry({"source": "user", "message": _text(files, prompts[0])}, prompts[0])
    for prompt, following in zip(prompts, [*prompts[1:], None], strict=True):
        for reply in files.matching(str(Path(prompt).parent), "response.*")[:1]:
            if (files.folder / reply).stat().st_size > 2 * _KEPT_BYTES:
                yield unreadable_entry(files.label(reply), None, "", "its middle is left out")
            step = {"source": "agent", "message": _text(files, reply)}
            shown = _text(files, following) if following else ""
            yield step_entry(step | _observed(shown), files.label(reply))


def _observed(text: str) -> dict[str, Any]:
    return {"observation": {"results": [{"content": text}]}}


def _text(files: TrialFiles, name: str) -> str:
    with suppress(OSError):
        if files.has(name):
            ends = log_entries(files, name, head=_KEPT_BYTES, tail=_KEPT_BYTES)
            return "\n…\n".join(str(entry.data["text"]).rstrip() for entry in ends)
    return ""
