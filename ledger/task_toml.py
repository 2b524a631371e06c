"""The one reader of a task's task.toml, with tide's judge_config.json beside it."""

from collections.abc import Container
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError
from scoreledger.files import SettingsFile
from scoreledger.ledger.episode_spec import (
    MAX_COUNT,
    MAX_SECONDS,
    PACKAGE_PATTERN,
    PYTHON_PATTERN,
    Rules,
)

_DEFAULT_TIME_SEC = 600.0
OUR_SCORER = "tests/score.py"
TIDE_SCORER = "environment/score.py"
_RESCALE_ANCHORS = (
    *("lower", "upper", "baseline", "expert", "rank30", "rank1", "super_anchor"),
    *("anchor_raw", "anchor_score"),
)

type _Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
type _Count = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
type _Package = Annotated[str, Meta(pattern=PACKAGE_PATTERN, max_length=200)]
type _Interval = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]


class _AgentTable(msgspec.Struct):
    timeout_sec: _Seconds = _DEFAULT_TIME_SEC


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
    """The [metadata.scoreledger] table.

    `[metadata.scoreledger]` must be there, even if empty, for the judge to use `tests/score.py`.

    - `max_submissions`: a budget can lower this, but not raise it.
    - `min_interval_sec` (0): the least time between submissions.
    - `max_submission_bytes` (16 MiB): a larger submission is refused.
    - `counts` ("best"): whether the "best" or the "last" submission is graded.
    - `success_threshold`: the lowest reward that is a success. Without it, any valid result is.
    - `no_submission_reward`: what an episode with no valid result earns. It is 0 or less.
    - `scorer_timeout_sec` (600), `scorer_memory_mb` (2048): the scorer's limits.
    - `artifact`: the file to submit at the end if the agent submitted nothing. With `--local`, it
      is the file of that name in `$SCORELEDGER_WORK_DIR`.
    - `feedback` (true): if false, `/submit` is refused and only the artifact is graded.
    - `python`, `packages`: what the scorer needs, such as "3.12" and ["numpy==2.3.1"].
    - `audit_tolerance` (0): how far a recomputed score may be from the logged one.
    - `recomputable` (true): set it to false if the scorer cannot repeat its scores.
    - `hidden`: paths or patterns of held-out files, from the task's folder.

    The default time budget is Harbor's `[agent] timeout_sec`, or 600 s, for each step. tide's
    layout works too: `score.py`, `final.py` and `judge_config.json` in `environment/`.
    """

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


class TaskSettings(NamedTuple):
    description: str
    step_times: tuple[float, ...]
    rules: Rules | None  # None where the task has no scorer for the judge
    hidden: tuple[str, ...] = ()  # patterns of paths
    rescale: dict[str, str | float] | None = None


class TaskToml:
    """Raises InputError for a file that is not TOML. Each method checks what it reads."""

    def __init__(self, file: SettingsFile, folder: Path | None = None) -> None:
        self.data = file.data
        self._file = file
        self._folder = folder

    @classmethod
    def read(cls, folder: Path) -> "TaskToml":
        return cls(SettingsFile.read(folder / "task.toml"), folder)

    @classmethod
    def parse(cls, content: bytes) -> "TaskToml":
        """For one from the log."""
        return cls(SettingsFile.parse(Path("task.toml"), content))

    def get(self, *keys: str) -> object:
        """One of Harbor's settings, as it is written. None where the file has none there."""
        value: object = self.data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def step_times(self) -> tuple[float, ...]:
        """The agent's seconds for each step. Most tasks have one."""
        file = self._file
        time_sec = file.convert(file.table("agent") or {}, _AgentTable, "agent").timeout_sec
        steps = file.convert(file.data, _Steps).steps
        return tuple(step.agent.timeout_sec or time_sec for step in steps) or (time_sec,)

    def settings(self, paths: Container[str] = ()) -> TaskSettings:
        """What scoreledger takes from it. `paths` lists the files of a task that has no folder."""
        file, folder = self._file, self._folder

        def has(path: str) -> bool:
            return (folder / path).is_file() if folder else path in paths

        description = str((file.table("task") or {}).get("description", ""))
        step_times = self.step_times()
        table = file.table("metadata", "scoreledger")
        if table is not None and has(OUR_SCORER):
            scorer = OUR_SCORER
        elif has(TIDE_SCORER):
            scorer, table = TIDE_SCORER, _tide_config(folder) | (table or {})
        elif table is not None:
            raise InputError(f"{file.path} has a [metadata.scoreledger] table but no {OUR_SCORER}")
        else:
            for key in get_close_matches("scoreledger", file.table("metadata") or (), cutoff=0.85):
                raise file.error(f"metadata.{key}", "did you mean [metadata.scoreledger]?")
            return TaskSettings(description, step_times, None, rescale=_rescale(file))
        declared = msgspec.structs.asdict(file.convert(table, _OurTable, "metadata.scoreledger"))
        hidden = declared.pop("hidden")
        final = scorer.replace("score.py", "final.py")
        rules = Rules(scorer=scorer, final_scorer=final if has(final) else None, **declared)
        if not (rules.feedback or rules.artifact):
            problem = "without it, name the artifact to grade"
            raise file.error("metadata.scoreledger.feedback", problem)
        return TaskSettings(description, step_times, rules, hidden, _rescale(file))


def _rescale(file: SettingsFile) -> dict[str, str | float] | None:
    """Reads EdgeBench's anchors. Harbor leaves [metadata] free, so no value there is an error.

    Any task gets a `rescaled_reward`, from 0 to 100, if its `[metadata]` has a `rescale_kind` and
    that kind's anchors, each also with `rescale_` in front:

    - `linear`: `lower` gives 0, and `upper` 100.
    - `log_max`, `log_min`: `baseline` gives 0, and `expert` 100.
    - `log_anchor`: 1 gives 0, and `anchor_raw` gives `anchor_score`.
    - `log1p_max`: 0 gives 0, and `upper` 100, after `baseline` is added to the reward.
    - `piecewise_max`, `piecewise_min`, `piecewise_log_min`: `baseline`, `rank30`, `rank1` and
      `super_anchor` give 0, 20, 80 and 100.

    Between anchors the scale is linear, or logarithmic for a kind with `log` in its name. Except in
    `linear` and `piecewise_max`, a reward of 0 or less gives 0.
    """
    metadata = file.table("metadata") or {}
    if not isinstance(kind := metadata.get("rescale_kind"), str):
        return None
    given: dict[str, Any] = {name: metadata.get(f"rescale_{name}") for name in _RESCALE_ANCHORS}
    anchors = {name: value for name, value in given.items() if type(value) in (int, float)}
    return {"kind": kind[:100]} | {k: float(v) for k, v in anchors.items() if abs(v) < 1e300}


def _tide_config(folder: Path | None) -> dict[str, object]:
    if folder is None or not (path := folder / "environment/judge_config.json").is_file():
        return {}
    config = SettingsFile.read(path)
    # tide takes 100.0 and "100" for 100.
    return msgspec.structs.asdict(config.convert(config.data, _TideConfig, strict=False))
