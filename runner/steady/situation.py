"""What the runner says of this run."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from scoreledger.runner.agents.environment_variables import FEEDBACK, STEP


@dataclass(frozen=True)
class Situation:
    step: str | None  # of a task that has several
    can_submit: bool
    memory: str | None  # a stream's folder
    seconds: float | None  # left when this run began
    tokens: float | None  # left when this process began
    dollars: float | None  # likewise
    began: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, env: Mapping[str, str], default_seconds: float | None) -> "Situation":
        def left(name: str) -> float | None:
            given = env.get(f"SCORELEDGER_{name}")
            return float(given) if given else None

        return cls(
            step=env.get(STEP),
            can_submit=bool(env.get(FEEDBACK)),
            memory=env.get("SCORELEDGER_STATE_DIR"),
            seconds=left("BUDGET_SEC") or default_seconds,
            tokens=left("MAX_TOKENS"),
            dollars=left("MAX_COST_USD"),
        )
