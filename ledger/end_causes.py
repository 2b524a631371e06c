"""Why a try ended, and whose fault a failure is."""

from collections.abc import Mapping
from typing import Literal

# A cause says how a try ended and is blind to the score, so retries may depend on it.
type Cause = Literal[
    "completed",
    "timeout",
    "budget_exhausted",
    "agent_crash",
    "environment",
    "provider",
    "verifier",
    "cancelled",
]

# A category explains a try that did not succeed.
type Category = Literal[
    "cancelled",
    "environment",
    "verifier",
    "provider",
    "partial_restore",
    "timeout",
    "budget_exhausted",
    "false_pass",
    "agent_crash",
    "no_submission",
    "invalid_submission",
    "wrong_answer",
]

# The agent had no fair chance, so these endings earn no zero and may pause a sweep.
OUTAGES = ("environment", "provider")
# The exceptions with which the gateway ends a try whose limit cannot hold.
UNMETERED, UNPRICED = "UnmeteredReplyError", "UnpricedModelError"
REPLAY_FAILED = "ReplayFailedError"  # a fork could not get to its call
# The warnings which say that a try continued without something that its agent had made.
RESTORED_IN_PART = "restored_in_part"
LOSS_CODES = (
    RESTORED_IN_PART,
    "saved_system_gone",
    "saved_system_unusable",
    "saved_system_outdated",
    "sidecars_restarted",
)
PASS_MARK = 1.0  # of a task that has only a Harbor verifier


def passes(rewards: Mapping[str, float]) -> bool:
    """Decides by a verifier's `reward`, or if it gave none, by all of its rewards."""
    return rewards.get("reward", min(rewards.values(), default=0)) >= PASS_MARK


def lacks_primary(rewards: Mapping[str, float]) -> bool:
    """Whether a verifier gave several rewards, and none that is the episode's."""
    return len(rewards) > 1 and "reward" not in rewards
