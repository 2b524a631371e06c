"""Reads how a task is scored from its task.toml, or from tide's judge_config.json."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError
from scoreledger.files import SettingsFile
from scoreledger.ledger.spec import PACKAGE_PATTERN, PYTHON_PATTERN, Rules
from scoreledger.runner.budget import MAX_COUNT, MAX_SECONDS

DEFAULT_TIME_SEC = 600.0
OUR_SCORER = "tests/score.py"
TIDE_SCORER = "environment/score.py"
_ANCHORS = (
    *("lower", "upper", "baseline", "expert", "rank30", "rank1", "super_anchor"),
    *("anchor_raw", "anchor_score"),
)

type _Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
type _Count = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
type _Package = Annotated[str, Meta(pattern=PACKAGE_PATTERN, max_length=200)]
type _Interval = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]


class _AgentTable(msgspec.Struct):
    timeout_sec: _Seconds = DEFAULT_TIME_SEC


class _StepAgent(msgspec.Struct):
    timeout_sec: _Seconds | None = None


class _Step(msgspec.Struct):
    agent: _StepAgent = msgspec.field(default_factory=_StepAgent)


class _Steps(msgspec.Struct):
    steps: list[_Step] = []


class _TideConfig(msgspec.Struct):
    max_submissions: _Count | None = None
    min_interval_sec: _Interval = 0.0


class _OurTable(_TideConfig, forbid_unknown_fields=True):
    artifact: Annotated[str, Meta(max_length=4096)] | None = None
    feedback: bool = True
    counts: Literal["best", "last"] = "best"
    success_threshold: Annotated[float, Meta(ge=-1e300, le=1e300)] | None = None
    no_submission_reward: Annotated[float, Meta(ge=-1e300, le=0)] | None = None
    max_submission_bytes: Annotated[int, Meta(ge=1, le=2**30)] = 16 * 2**20
    scorer_timeout_sec: _Seconds = 600.0
    scorer_memory_mb: Annotated[int, Meta(ge=32, le=2**24)] = 2048
    python: Annotated[str, Meta(pattern=PYTHON_PATTERN)] | None = None
    packages: Annotated[tuple[_Package, ...], Meta(max_length=1000)] = ()
    audit_tolerance: Annotated[float, Meta(ge=0, le=1e300)] = 0.0
    recomputable: bool = True
    hidden: tuple[str, ...] = ()


class TaskToml(NamedTuple):
    description: str
    step_times: tuple[float, ...]  # one, unless the task has several steps
    rules: Rules | None  # None where the task has no scorer for the judge
    hidden: tuple[str, ...] = ()
    rescale: dict[str, str | float] | None = None


def read_task_toml(folder: Path) -> TaskToml:
    toml = SettingsFile.read(folder / "task.toml")
    description = str((toml.table("task") or {}).get("description", ""))
    time_sec = toml.convert(toml.table("agent") or {}, _AgentTable, "agent").timeout_sec
    steps = toml.convert(toml.data, _Steps).steps
    step_times = tuple(step.agent.timeout_sec or time_sec for step in steps) or (time_sec,)
    table = toml.table("metadata", "scoreledger")
    if table is not None and (folder / OUR_SCORER).is_file():
        scorer = OUR_SCORER
    elif (folder / TIDE_SCORER).is_file():
        scorer, table = TIDE_SCORER, _tide_config(folder) | (table or {})
    elif table is not None:
        raise InputError(f"{toml.path} has a [metadata.scoreledger] table but no {OUR_SCORER}")
    else:
        for key in get_close_matches("scoreledger", toml.table("metadata") or (), cutoff=0.85):
            raise toml.error(f"metadata.{key}", "did you mean [metadata.scoreledger]?")
        return TaskToml(description, step_times, None, rescale=_rescale(toml))
    declared = msgspec.structs.asdict(toml.convert(table, _OurTable, "metadata.scoreledger"))
    hidden = declared.pop("hidden")
    final = scorer.replace("score.py", "final.py")
    final_scorer = final if (folder / final).is_file() else None
    rules = Rules(scorer=scorer, final_scorer=final_scorer, **declared)
    if not (rules.feedback or rules.artifact):
        raise toml.error("metadata.scoreledger.feedback", "without it, name the artifact to grade")
    return TaskToml(description, step_times, rules, hidden, _rescale(toml))


def _rescale(toml: SettingsFile) -> dict[str, str | float] | None:
    """EdgeBench's anchors. Harbor leaves [metadata] free, so no value there is an error."""
    metadata = toml.table("metadata") or {}
    if not isinstance(kind := metadata.get("rescale_kind"), str):
        return None
    given: dict[str, Any] = {name: metadata.get(f"rescale_{name}") for name in _ANCHORS}
    anchors = {name: value for name, value in given.items() if type(value) in (int, float)}
    return {"kind": kind[:100]} | {k: float(v) for k, v in anchors.items() if abs(v) < 1e300}


def _tide_config(folder: Path) -> dict[str, object]:
    path = folder / "environment" / "judge_config.json"
    if not path.is_file():
        return {}
    config = SettingsFile.read(path)
    # tide takes 100.0 and "100" for 100.
    return msgspec.structs.asdict(config.convert(config.data, _TideConfig, strict=False))
