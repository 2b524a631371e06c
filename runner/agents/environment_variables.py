"""The environment variables that an agent is given, and those that it inherits.

- `JUDGE_URL`: the base of the routes, for a task with a scorer. It changes on a resume.
- `SCORELEDGER_URL`: the same for any task, but only for code that runs outside the sandbox.
- `SCORELEDGER_FEEDBACK`: 1 if the task takes submissions.
- `SCORELEDGER_BUDGET_SEC`, `BUDGET_SEC`: the seconds left.
- `SCORELEDGER_MAX_SUBMISSIONS`, `SCORELEDGER_MAX_TOKENS`, `SCORELEDGER_MAX_COST_USD`: what is left
  of each, if it has a limit.
- `SCORELEDGER_TASK_DIR`: with `--local`, a copy of the task's public files.
- `SCORELEDGER_WORK_DIR`: the folder that is snapshotted. In a sandbox, the working directory.
- `SCORELEDGER_STATE_DIR`: in a stream, the folder that is carried to the next step.
- `SCORELEDGER_RESUMED`: 1 after a resume or fork from a snapshot. A replay leaves it unset.
- `SCORELEDGER_STEP`: the step's name, in a task with several.
- `SCORELEDGER_MODEL`, `SCORELEDGER_ATTEMPT`: the model's name, and the attempt's number from 0.
- With `--model`, the provider's usual variables point to the gateway.

The limits and the state folder are also set with `TIDE_` in place of `SCORELEDGER_`. A local
command inherits your environment too. Add to it with `--agent-arg 'env={"SEED": 1}'`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from scoreledger.judge.protocol import Opened

NO_PROXY = ("no_proxy", "NO_PROXY")
_AGENT_SERVER = "127.0.0.1"
WORK_DIR = "SCORELEDGER_WORK_DIR"
URL = "SCORELEDGER_URL"
FEEDBACK = "SCORELEDGER_FEEDBACK"
STEP = "SCORELEDGER_STEP"
SECONDS_LEFT = ("BUDGET_SEC", "SCORELEDGER_BUDGET_SEC", "TIDE_BUDGET_SEC")
_WITH_TIDE_ALIAS = ("BUDGET_SEC", "MAX_SUBMISSIONS", "MAX_TOKENS", "MAX_COST_USD", "STATE_DIR")
_WITHOUT_ALIAS = (
    "WORK_DIR",
    "TASK_DIR",
    "RESUMED",
    "MODEL",
    "ATTEMPT",
    "LAB",
    "CREDENTIALS",
    "URL",
    "FEEDBACK",
    "STEP",
)
# An agent never inherits these, whether or not they are set for it.
_RESERVED = {
    *(f"SCORELEDGER_{name}" for name in (*_WITH_TIDE_ALIAS, *_WITHOUT_ALIAS)),
    *(f"TIDE_{name}" for name in _WITH_TIDE_ALIAS),
}


def agent_variables(
    opened: Opened, judge_url: str, work: Path, task: Path, state: Path | None, *, is_resumed: bool
) -> dict[str, str]:
    """Each limit is what is left of it, since a process that was started again counts from zero."""
    spec, standing = opened.spec, opened.standing
    limits, usage = spec.limits, standing.usage
    values = {
        "BUDGET_SEC": _number(limits.time_sec - standing.t),
        "MAX_SUBMISSIONS": standing.remaining,
        "MAX_TOKENS": limits.tokens and limits.tokens - (usage.n_total_tokens or 0),
        "MAX_COST_USD": limits.cost_usd and _number(limits.cost_usd - (usage.cost_usd or 0)),
        "STATE_DIR": state,
        "WORK_DIR": work,
        "TASK_DIR": task,
        "RESUMED": 1 if is_resumed else None,
        "MODEL": spec.model,
        "ATTEMPT": spec.attempt,
        "URL": judge_url,
        "FEEDBACK": 1 if spec.rules and spec.rules.feedback else None,
    }
    given = {name: str(value) for name, value in values.items() if value is not None}
    return {
        "JUDGE_URL": judge_url,
        "BUDGET_SEC": given["BUDGET_SEC"],
        **{f"SCORELEDGER_{name}": value for name, value in given.items()},
        **{f"TIDE_{name}": value for name, value in given.items() if name in _WITH_TIDE_ALIAS},
    }


def inherited_variables() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _RESERVED}
    return env | proxy_exemption(env)


def proxy_exemption(env: Mapping[str, str]) -> dict[str, str]:
    """Keeps $JUDGE_URL from proxies, which could not reach it and must not see its token.

    It sets both spellings, since each client prefers one and falls back on the other.
    """
    exemption = {}
    for name, other in (NO_PROXY, NO_PROXY[::-1]):
        hosts = (env.get(name) or env.get(other) or "").strip()
        is_exempt = hosts == "*" or _AGENT_SERVER in hosts.split(",")
        exemption[name] = hosts if is_exempt else f"{hosts},{_AGENT_SERVER}".lstrip(",")
    return exemption


def _number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")
