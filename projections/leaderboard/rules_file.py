"""Reads and writes a leaderboard's rules. docs/generate.py renders the fields' comments.

An unknown key is an error. Paths start from the file's folder.
"""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError, did_you_mean
from scoreledger.files import SettingsFile, normalised, read_text
from scoreledger.ledger.episode_spec import MAX_COUNT, MAX_SECONDS

MAX_BYTES = 16 * 2**20
MAX_REWARD = 1e100  # so that sums of squares stay finite
PRESET_ATTEMPTS = {"default": 1, "terminal-bench": 5}

type _Count = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
type _Amount = Annotated[float, Meta(ge=0, le=MAX_COUNT)]
type _Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS * 1000)]
type _Names = Annotated[tuple[str, ...], Meta(min_length=1)]
type _Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class PinnedTask(_Table, frozen=True):
    name: str
    digest: _Digest  # leaves out hidden files, which could be guessed from a published hash
    time_sec: _Seconds  # for all its steps. A task that sets no timeout gets 10 minutes.
    steps: _Count = 1
    submissions: _Count | None = None  # the task's own limit
    has_scorer: bool = False
    # What a failure counts as. `init` writes the task's `no_submission_reward`.
    lowest_reward: Annotated[float, Meta(ge=-MAX_REWARD, le=0)] | None = None
    has_hidden_files: bool = False
    harbor_digests: tuple[_Digest, ...] = ()  # how a plain Harbor job names the same files


class LimitRules(_Table, frozen=True):
    time_sec: _Seconds | None = None  # the most for an agent. By default, the task's own.
    # The most for any of Harbor's multipliers.
    timeout_multiplier: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    may_be_lower: bool = True  # whether an entrant may take less time
    submissions: _Count | None = None  # the most for an agent. By default, the task's own.
    tokens: _Count | None = None  # each episode must have a limit on tokens, and no higher one
    cost_usd: _Amount | None = None  # the same for dollars
    cpus: _Amount | None = None  # lets an entrant override the task's value, up to this much
    memory_mb: _Amount | None = None  # as `cpus`
    storage_mb: _Amount | None = None  # as `cpus`
    gpus: _Amount | None = None  # as `cpus`


class SandboxRules(_Table, frozen=True):
    # A list such as `["docker"]`, where "local" means no sandbox. By default, any.
    isolation: _Names | None = None
    # "task": what each task allows. "none": no network. "any": entrants may add hosts.
    network: Literal["task", "none", "any"] = "task"
    # Patterns for other Harbor settings that entrants may use, such as `"environment.kwargs.*"`.
    settings: tuple[str, ...] = ()


class ModelRules(_Table, frozen=True):
    allowed: _Names | None = None  # patterns such as `"anthropic/*"`. By default, any.
    aliases: dict[str, str] = {}  # the model that each name in a provider's reply stands for


class ScoringRules(_Table, frozen=True):
    # "pass" counts a reward above 0 as 1, and any other as 0.
    score: Literal["reward", "pass"] = "reward"
    reward: str | None = None  # which of a verifier's named rewards to use
    # "zero" counts an attempt with no reward as the task's `lowest_reward`. Without one, that is 0,
    # or the task's worst reward if it is negative: the entry's worst in `check`, and the
    # leaderboard's in `build`. "leave-out" does not count the attempt, so it pays to make a bad
    # attempt fail that way.
    errors: Literal["zero", "leave-out"] = "zero"
    # "observed" allows a retry after an outage that the gateway saw, or before any work: no
    # submission, no tokens and under 1% of the time. "reported" allows one after any outage that
    # the entrant claims, or after a Harbor job was stopped. The others are "none" and "any".
    retries: Literal["none", "observed", "reported", "any"] = "observed"


class EvidenceRules(_Table, frozen=True):
    signed: bool = True  # false accepts plain Harbor jobs
    observed_usage: bool = False  # every model call must pass the gateway
    transcripts: bool = False  # every rewarded attempt needs a transcript
    # The share of attempts that each check draws at random and replays.
    replayed: Annotated[float, Meta(ge=0, le=1)] = 0.0


class ReviewRules(_Table, frozen=True):
    # "none-open": each flag must be dismissed, or its attempt disqualified. The entrant's own
    # dismissals count. "none": only yours count.
    flags: Literal["any", "none-open", "none"] = "any"
    # Ids of flags that you dismiss. `review --lab BUNDLE` lists an entry's flags.
    dismissed: tuple[str, ...] = ()


class RegistrationRules(_Table, frozen=True):
    # Turns on `registration`, and with witnesses or `max_gap` also `one_history`.
    required: bool = False
    # Files of the authorities that you trust. Without `required`, parties only mark registered
    # entries on the site.
    timestamp_roots: tuple[str, ...] = ()
    witness_keys: tuple[str, ...] = ()  # the witnesses that you trust
    # Where you keep the registrations that you are sent, in a subfolder for each entrant. One that
    # comes long after its timestamp may have been held back until the results were known.
    folder: str | None = None
    max_gap: _Count | None = None  # the most episodes that may end between two receipts


class BoardRules(_Table, frozen=True, dict=True, kw_only=True):
    name: str = "Leaderboard"  # the site's title
    attempts: _Count = 1  # the fewest for each task
    # Every task needs the same number. Otherwise an entrant can add attempts only where the first
    # went badly.
    equal_attempts: bool = True
    tasks_from: tuple[str, ...] = ()  # your own copies of tasks with hidden files, to compare
    limits: LimitRules = LimitRules()
    sandbox: SandboxRules = SandboxRules()
    models: ModelRules = ModelRules()
    scoring: ScoringRules = ScoringRules()
    evidence: EvidenceRules = EvidenceRules()
    review: ReviewRules = ReviewRules()
    registration: RegistrationRules = RegistrationRules()
    tasks: Annotated[tuple[PinnedTask, ...], Meta(min_length=1)]  # as `init` wrote them

    def task_for(self, name: str, digests: Collection[str]) -> PinnedTask | None:
        """Finds it by its files, or else by its name, which may have an organisation's prefix."""
        keys = (*digests, name, name.rpartition("/")[2])
        return next(filter(None, map(self._tasks_by_key.get, keys)), None)

    @cached_property
    def _tasks_by_key(self) -> dict[str, PinnedTask]:
        return {
            key: task
            for task in self.tasks
            for key in (task.name, task.digest, *task.harbor_digests)
        }


def read_rules(path: Path) -> BoardRules:
    file = SettingsFile.parse(path, read_text(path, max_bytes=MAX_BYTES))
    if not normalised(file.data).get("tasks"):
        raise file.error("", "it lists no tasks: `scoreledger leaderboard init` writes rules")
    rules = _converted(file, file.data, BoardRules, "")
    for key in ("name", "digest"):
        [(value, count)] = Counter(getattr(task, key) for task in rules.tasks).most_common(1)
        if count > 1:
            raise file.error("tasks", f"{count} of them have the {key} {value!r}: keep one")
    registration = rules.registration
    has_parties = registration.timestamp_roots or registration.witness_keys
    if (registration.required or registration.folder) and not has_parties:
        problem = "say whose receipts you trust, in timestamp_roots or witness_keys"
        raise file.error("registration", problem)
    if registration.max_gap and not registration.required:
        raise file.error("registration.max_gap", "it needs `required = true`")
    return rules


def _converted[T: _Table](file: SettingsFile, table: dict[str, Any], kind: type[T], at: str) -> T:
    """Table by table, so that a mistake at any depth gets a suggestion."""
    table, types = file.normalised(table, at), get_type_hints(kind)
    for key, value in table.items():
        wanted, place = types.get(key), f"{at}.{key}"
        if isinstance(wanted, type) and issubclass(wanted, _Table) and isinstance(value, dict):
            table[key] = _converted(file, value, wanted, place)
        elif (kind, key) == (BoardRules, "tasks") and isinstance(value, list):
            if not all(isinstance(one, dict) for one in value):
                raise file.error(key, "each needs its digest: `leaderboard init` writes them")
            table[key] = [
                _converted(file, one, PinnedTask, f"tasks[{n}]") for n, one in enumerate(value)
            ]
        elif get_origin(wanted) is Literal:
            choices, table[key] = get_args(wanted), str(value).strip().lower().replace("_", "-")
            if table[key] not in choices:
                fix = did_you_mean(table[key], choices, f"use one of {', '.join(choices)}")
                raise file.error(place, f"it cannot be {value!r}; {fix}")
    return file.convert(table, kind, at)


def rules_text(
    preset: str,
    name: str,
    attempts: int | None,
    tasks: Sequence[PinnedTask],
    tasks_from: Sequence[str],
) -> str:
    if preset not in PRESET_ATTEMPTS:
        fix = did_you_mean(preset, PRESET_ATTEMPTS, f"use one of {', '.join(PRESET_ATTEMPTS)}")
        raise InputError(f"there is no preset {preset!r}: {fix}")
    template = (Path(__file__).with_name("presets") / f"{preset}.toml").read_text("utf-8")
    own_copies = f"\ntasks_from = {_toml(tasks_from)}" if tasks_from else ""
    text = Template(template).substitute(
        name=_toml(name) + own_copies, attempts=attempts or PRESET_ATTEMPTS[preset]
    )
    for task in tasks:
        lines = (f"{key} = {_toml(value)}\n" for key, value in msgspec.to_builtins(task).items())
        text += f"\n[[tasks]]\n{''.join(lines)}"
    return text


def _toml(value: object) -> str:
    """JSON's texts, numbers and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
