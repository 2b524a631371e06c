"""Reads an Inspect log as a job: a sample is a task, and each of its epochs an attempt.

- A sample becomes the task `TASK:ID`, and its solvers and model config become the agent.
- Epochs become attempts. `report` takes their mean, whatever the log's reducer.
- Scores become named rewards, as `SCORER` or `SCORER.KEY`. Inspect's headline score counts. `C`,
  `P`, `I`, `N`, yes, no, booleans and numbers have Inspect's default values. Anything else is no
  reward.
- An error is `environment` in set-up, `verifier` in a scorer, and otherwise `agent_crash`. Inspect
  leaves a crash out of its mean, but here it counts as 0.
- A time limit is `timeout`, a full context `agent_crash`, and other limits `budget_exhausted`. An
  operator's limit or an invalidated sample is `cancelled`.
- Usage includes a grader's model. The transcript has subagents' turns, but not graders'.
- After a retry or a rescoring, each sample's latest result counts.

An unfinished log gives its complete samples. Nothing that a log names is run or fetched.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.foreign_json import (
    MAX_NAME_CHARS,
    as_amount,
    as_count,
    as_name,
    as_number,
    as_time,
    parse,
)
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.end_causes import Cause
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits
from scoreledger.ledger.events import EpisodeImported, Usage
from scoreledger.ledger.payload_spool import PayloadSpool, Span
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.agents.secrets import Scrubber, without_assigned_secrets
from scoreledger.runner.exchange.foreign_job import (
    ForeignJob,
    ForeignResult,
    ForeignTrial,
    logged_settings,
    names_for,
    with_rewards,
)
from scoreledger.runner.exchange.inspect_reader import Sample, open_log
from scoreledger.runner.exchange.inspect_transcript import agent_calls, input_tokens, steps_in
from scoreledger.runner.harbor.results import ending_for, named_rewards
from scoreledger.runner.traces.entries import exception_entry, step_entry, unreadable_entry
from scoreledger.runner.traces.files import MAX_JSON_BYTES
from scoreledger.runner.traces.result_exceptions import Phase, TrialException, shortened
from scoreledger.text import listed, number

if TYPE_CHECKING:
    from inspect_ai.log import EvalError, EvalLog, EvalSample

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Any other limit is on messages, turns, tokens or dollars.
_CAUSES_BY_LIMIT: dict[str, Cause] = {
    "time": "timeout",
    "working": "timeout",
    "context": "agent_crash",
    "operator": "cancelled",
}
_PHASES: dict[str, Phase] = {
    "init": "environment",
    **dict.fromkeys(("solver", "solvers"), "agent"),
    **dict.fromkeys(("scorer", "scorers"), "verifier"),
}
_OTHER_LIMITS = ("message_limit", "turn_limit", "working_limit", "token_limit_type")
_NO_PART_OF_AGENT = {
    *("max_connections", "adaptive_connections", "max_retries", "timeout", "attempt_timeout"),
    *("batch", "cache_prompt"),
}
_DEFAULT_FILE_NAME = re.compile(r"\d{4}-\d\d-\d\dT.*_.*_")
_RAISED = re.compile(r"(?m)^(?:([\w.]{1,200})\.)?([A-Z]\w{0,99})(?::|$)")
_REPR = re.compile(r"""(?s)(?P<kind>[A-Z]\w{0,99})\((?P<arguments>(['"])(?P<text>.*)\3|.*)\)""")
_QUOTED_REQUEST = re.compile(r"(?s)\A(\n|\\n)Request:.*?(\1\}|\1)\1\1")
_TRANSCRIPT, _SCORES = "agent/messages", "verifier/scores"


@dataclasses.dataclass(frozen=True)
class _Sample:
    """What is kept of a sample until its log's primary score is known."""

    source: EpisodeImported
    spec: EpisodeSpec
    ending: Ending
    scores: dict[str, float | None]
    seconds: float
    usage: Usage
    trace: Span


def read_log(path: Path, spool: PayloadSpool) -> ForeignJob:
    """Keeps the traces in `spool`, so a log that is still being written is read only once."""
    with open_log(path) as (log, samples, problems):
        given = _agent_of(log)
        scrubber = Scrubber(given, _plain(log.eval.task_args))
        mask = scrubber.mask().for_records
        settings, agent_digest = logged_settings(given, scrubber)
        spec = _shared_spec(log, agent_digest, mask)
        read = [_read_sample(one, log, spec, mask, spool) for one in samples]
    if not read:
        why = listed(problems, 1) or f"its status is {log.status}"
        raise InputError(
            f"{path} has no complete sample ({why}): import it once it has one. "
            "Inspect keeps none under --no-log-samples"
        )
    primary = _primary_name(log, read)
    epochs, ids = log.eval.config.epochs or 1, log.eval.dataset.sample_ids
    planned = (log.results and log.results.total_samples) or (ids and len(ids) * epochs)
    return ForeignJob(
        names=_names(path, spec),
        # A retry writes a new log under the same task id.
        key=digest([log.eval.task_id or log.eval.eval_id, log.eval.task, log.eval.model]),
        has_id=True,
        numbers_attempts=True,
        trials=[_trial(one, primary, settings, spool) for one in read],
        planned=as_count(planned or None),
        agents=1,
        has_folders=False,
        notes=list(map(mask.over_text, _notes(log, primary, problems))),
    )


def merged(logs: list[ForeignJob]) -> list[ForeignJob]:
    """Merges the logs of one run's retries or rescorings, keeping each sample's latest result."""

    def age(trial: ForeignTrial) -> tuple[float, float]:
        return trial.source.started_at or 0.0, trial.source.finished_at or 0.0

    by_run = defaultdict[str, list[ForeignJob]](list)
    for log in logs:
        by_run[log.key].append(log)
    jobs = []
    for of_run in by_run.values():
        *_, last = sorted(of_run, key=lambda log: max(age(one)[1] for one in log.trials))
        trials = sorted((trial for log in of_run for trial in log.trials), key=age)
        latest = {trial.source.trial: trial for trial in trials}
        said = [f"it has {len(of_run)} logs, and each sample's latest counts"] * (len(of_run) > 1)
        jobs.append(
            dataclasses.replace(last, trials=[*latest.values()], notes=[*last.notes, *said])
        )
    return jobs


def _agent_of(log: "EvalLog") -> dict[str, Any]:
    spec = log.eval
    config = spec.model_generate_config.merge(log.plan.config)
    given = {
        "solvers": [{"name": one.solver} | one.params_passed for one in log.plan.steps],
        "config": config.model_dump(exclude_none=True, exclude=_NO_PART_OF_AGENT),
        "model_args": spec.model_args,
        "model_base_url": spec.model_base_url,
        "model_roles": spec.model_dump(include={"model_roles"}, exclude_none=True),
    }
    return _plain({key: value for key, value in given.items() if value})


def _shared_spec(log: "EvalLog", agent_digest: str, mask: Mask) -> EpisodeSpec:
    spec, config = log.eval, log.eval.config
    solvers = "+".join(one.solver for one in log.plan.steps)
    conditions = {name: getattr(config, name) for name in _OTHER_LIMITS}
    return EpisodeSpec(
        id="",
        task=as_name(mask.over_text(spec.task)) or "unknown",
        task_digest=digest([spec.task, str(spec.task_version), _plain(spec.task_args_passed)]),
        agent=as_name(mask.over_text(spec.solver or solvers)) or "unknown",
        agent_digest=agent_digest,
        model=as_name(mask.over_text(spec.model)),
        limits=Limits(
            as_amount(config.time_limit) or 0.0,
            tokens=as_count(config.token_limit) or None,
            cost_usd=as_amount(config.cost_limit) or None,
        ),
        executor="inspect",
        settings={name: as_count(one) or as_name(one) for name, one in conditions.items() if one}
        or None,
        isolation="none",
        evidence="imported",
        agent_ref="",
    )


def _read_sample(
    given: Sample, log: "EvalLog", shared: EpisodeSpec, mask: Mask, spool: PayloadSpool
) -> _Sample:
    sample = given.read
    # `compare` takes what comes before a slash for a prefix, which may differ.
    id_ = str(sample.id)
    task = _name(f"{shared.task}:{id_.replace('/', ':')}", mask)
    trial = _name(f"{id_}_epoch_{sample.epoch}", mask)
    asked = sample.input if isinstance(sample.input, str) else _question(sample)
    ends = (as_time(sample.completed_at), given.last_event_at)
    source = EpisodeImported(
        tool="inspect",
        trial=trial,
        trial_id=as_name(sample.uuid) or digest([log.eval.eval_id, str(sample.id)])[:32],
        started_at=as_time(sample.started_at) or given.first_event_at or as_time(log.eval.created),
        finished_at=max(filter(None, ends), default=None),
        has_result=True,
    )
    sandbox = as_name(used.type) if (used := sample.sandbox or log.eval.sandbox) else None
    spec = replace(
        shared,
        task=task,
        task_digest=digest([shared.task_digest, asked, sample.choices, sample.target]),
        attempt=max((as_count(sample.epoch) or 1) - 1, 0),
        key=trial,
        isolation="none" if sandbox in (None, "local") else sandbox,
    )
    ending, raised = _ending(sample, mask)
    models = dict.fromkeys(as_name(mask.over_text(one.output.model)) for one in agent_calls(sample))
    entries = [*_entries(sample, mask), *([exception_entry(raised, None)] if raised else [])]
    return _Sample(
        source=source,
        spec=spec,
        ending=replace(ending, models=tuple(filter(None, models))[:100]),
        scores={as_name(mask.over_text(name)) or "score": one for name, one in _scores(sample)},
        seconds=as_amount(sample.total_time) or 0.0,
        usage=_usage(sample),
        trace=spool.add(msgspec.json.encode(entries)),
    )


def _trial(
    sample: _Sample, primary: str | None, settings: dict[str, Any], spool: PayloadSpool
) -> ForeignTrial:
    scores = sample.scores
    if primary and "reward" not in scores:
        scores = {"reward": scores.get(primary)} | scores
    result = ForeignResult(
        ending=with_rewards(sample.ending, named_rewards(scores)),
        seconds=sample.seconds,
        usage=sample.usage,
        was_verified=bool(sample.scores),
        points=list,
        entries=partial(_spooled_entries, spool, sample.trace),
    )
    source = replace(sample.source, result_digest=result.digest())
    return ForeignTrial(source=source, spec=sample.spec, agent_config=settings, result=result)


def _spooled_entries(spool: PayloadSpool, span: Span) -> Iterator[TraceEntry]:
    yield from msgspec.json.decode(spool.read(span), type=list[TraceEntry])


def _scores(sample: "EvalSample") -> Iterator[tuple[str, float | None]]:
    for scorer, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            yield from ((f"{scorer}.{key}", _as_reward(one)) for key, one in score.value.items())
        else:
            yield scorer, _as_reward(score.value)


def _as_reward(value: object) -> float | None:
    """Converts a score as Inspect's metrics do by default. What they cannot read and count as 0 is
    no reward here."""
    if isinstance(value, str):
        return _GRADES.get(value, _WORDS.get(value.lower(), as_number(value)))
    return float(value) if isinstance(value, bool) else as_number(value)


def _primary_name(log: "EvalLog", samples: list[_Sample]) -> str | None:
    """The score in Inspect's headline. A log with no headline yet will use its first score."""
    from inspect_ai.log import headline_metric

    names = list(dict.fromkeys(name for one in samples for name in one.scores))
    if "reward" in names:
        return "reward"
    if headline := headline_metric(log):
        scorer, key = headline.score.scorer, headline.score.name
        return next((one for one in (f"{scorer}.{key}", scorer) if one in names), None)
    declared = log.eval.headline_metric
    start = ".".join(filter(None, (declared.scorer, declared.score))) if declared else ""
    fitting = (name for name in names if not start or f"{name}.".startswith(f"{start}."))
    return next(fitting, None)


def _notes(log: "EvalLog", primary: str | None, problems: list[str]) -> Iterator[str]:
    from inspect_ai.log import headline_metric

    if headline := headline_metric(log):
        score, reducer = headline.score, headline.score.reducer
        figure = number(as_number(headline.metric.value)) or "no number"
        said = f"Inspect's own figure is {score.name} {headline.name} {figure}"
        if reducer not in (None, "mean") and (log.eval.config.epochs or 1) > 1:
            said += f", with epochs reduced by {reducer}, where `report` takes their mean"
        yield said
    elif primary is None:
        yield "it has no scores: `inspect score` adds them"
    if log.status != "success":
        yield f"its status is {log.status}"
    if problems:
        yield listed(problems, separator="; ")


def _ending(sample: "EvalSample", mask: Mask) -> tuple[Ending, TrialException | None]:
    if sample.invalidation:
        return Ending("cancelled", None, "SampleInvalidated", "it was invalidated"), None
    if sample.error:
        raised = _exception(sample.error, _phase_of_error(sample), mask)
        return ending_for(raised), raised
    if sample.limit:
        limit = sample.limit
        said = f"the sample reached its {limit.type} limit of {number(as_number(limit.limit))}"
        cause = _CAUSES_BY_LIMIT.get(limit.type, "budget_exhausted")
        raised = TrialException("LimitExceededError", said, "agent")
        is_spent = cause == "budget_exhausted"
        return Ending(cause, None, raised.type, said), raised if is_spent else None
    return Ending("completed"), None


def _exception(error: "EvalError", phase: Phase, mask: Mask) -> TrialException:
    """Its message is the exception's repr, unless that has a message of its own."""
    *_, (module, kind) = [("", "Exception"), *_RAISED.findall(shortened(error.traceback))]
    said = error.message
    if found := _REPR.fullmatch(said):
        module, kind = module if kind == found["kind"] else "", found["kind"]
        said = found["text"] or found["arguments"]
    # Before a provider's error Inspect quotes the request, which may speak of any other.
    said = _QUOTED_REQUEST.sub("", said)
    message = without_assigned_secrets(shortened(mask.over_text(said)))
    return TrialException(kind, message, phase, module or None)


def _phase_of_error(sample: "EvalSample") -> Phase:
    phase: Phase = "agent"  # where there are no events to tell
    for event in sample.events:
        if event.event == "error":
            break
        if event.event == "span_begin" and event.parent_id is None:
            phase = _PHASES.get(event.name, phase)
        elif event.event == "step" and event.action == "begin":  # in older logs
            phase = _PHASES.get(event.type or event.name, phase)
    return phase


def _usage(sample: "EvalSample") -> Usage:
    used = sample.model_usage.values()
    each = [
        Usage(
            as_count(input_tokens(one)),
            as_count(one.output_tokens),
            as_count(one.input_tokens_cache_read),
            as_amount(one.total_cost),
        )
        for one in used
    ]
    total = sum(each, Usage())
    return total if all(one.cost_usd is not None for one in each) else replace(total, cost_usd=None)


def _entries(sample: "EvalSample", mask: Mask) -> Iterator[TraceEntry]:
    def masked(value: object) -> Any:
        return parse(mask.over_text(msgspec.json.encode(value).decode()))

    steps, left = steps_in(sample), MAX_JSON_BYTES
    for step in steps:
        # Each of a step's texts may be the same large attachment.
        if (left := left - _characters(step)) < 0:
            yield unreadable_entry(_TRANSCRIPT, None, "", f"it is over {MAX_JSON_BYTES >> 20} MiB")
            break
        try:
            yield step_entry(masked(step), _TRANSCRIPT)
        except ValueError as error:
            yield unreadable_entry(_TRANSCRIPT, None, "", str(error))
    scores = {
        name: score.model_dump(include={"value", "answer", "explanation"}, exclude_none=True)
        for name, score in (sample.scores or {}).items()
    }
    # Not a verifier's log, in which the failure rules would read the agent's own answer.
    if scores:
        yield TraceEntry("trial.scores", _SCORES, data=mask.over_json(scores))


def _characters(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def _question(sample: "EvalSample") -> list[str]:
    """Leaves out the ids of the messages, which differ from run to run."""
    assert not isinstance(sample.input, str)
    parts = (part for message in sample.input for part in message.content_list)
    return [one.text[: 2**16] if one.type == "text" else one.type for one in parts][:1000]


def _names(path: Path, spec: EpisodeSpec) -> list[str]:
    """A file that its owner has named keeps that name."""
    task, model = (one.rpartition("/")[2] for one in (spec.task, spec.model or "unknown"))
    of_file = names_for(as_name(path.stem) or "inspect", path.parent)
    of_task = [one for one in (task, f"{task}-{model}") if 0 < len(one) <= MAX_NAME_CHARS]
    return of_task + of_file if _DEFAULT_FILE_NAME.match(path.stem) else of_file


def _name(text: str, mask: Mask) -> str:
    """Different names stay different, even if they differ only in what is cut or masked."""
    name = as_name(mask.over_text(text)) or ""
    return name if name == text else f"{name[: MAX_NAME_CHARS - 9]}-{digest(text)[:8]}"


def _plain(value: dict[str, Any]) -> dict[str, Any]:
    """Converts a value to strict JSON, which has no NaN."""
    return dict(msgspec.json.decode(msgspec.json.encode(value, enc_hook=str)))
