"""The categories of failure. An episode gets the first that its evidence fits.

The order is `cancelled`, `environment`, `verifier`, `configuration`, `provider`, `partial_restore`,
`timeout`, `budget_exhausted`, `false_pass`, `agent_crash`, `slow_solution`, `no_submission`,
`invalid_submission` and `wrong_answer`. `disqualified` replaces any other. A success has no
category, and keeps its `exception_type`.

- `verifier` includes a step with no reward, and a verifier whose own model was refused.
- `configuration` includes a model call that could not be metered.
- `provider` includes an agent that got only errors until its time ran out. If the gateway saw the
  calls, they decide whether the provider failed.
- `budget_exhausted` applies only if nothing was submitted.
- `false_pass` needs the agent's own check, if it had one, to have passed.

One classifier reads how a try ended, and matches the patterns of `ledger/failures/rules.toml`
against its trace. Runners use it to decide on retries. The tables use it on every episode, so a
better rule also corrects old labs.

If the evidence does not decide, the fault is `unknown`, and the first marker says what is missing:

- An imported trial has a failing reward and no verifier log: `wrong_answer`, which counts.
- An agent crashed or timed out some time after a provider's error: `agent_crash` or `timeout`,
  which count.
- A scorer ran out of time or memory, or a verifier timed out with no sign of tests or installing:
  `verifier`, which does not count.
"""

from typing import Literal, NamedTuple

type Fault = Literal["operator", "infrastructure", "provider", "configuration", "agent"]


class Category(NamedTuple):
    name: str
    fault: Fault
    remedy: str | None = None

    @property
    def counts(self) -> bool:
        """Only the agent's own failure counts against it. Any other leaves its reward unknown."""
        return self.fault == "agent"


BUILT_IN = (
    Category("cancelled", "operator", "Resume the sweep or the job"),
    Category("environment", "infrastructure", "Fix the image or the agent's set-up, and retry"),
    Category("verifier", "infrastructure", "Fix the verifier, and regrade or retry"),
    Category("configuration", "configuration", "Fix the key, model or setting, and retry"),
    Category("provider", "provider", "Check the credit; allow more retries and idle time"),
    Category("partial_restore", "infrastructure", "Retry these"),
    Category("timeout", "agent", "Raise the timeout multiplier, or run fewer at once"),
    Category("budget_exhausted", "agent", "Remind the agent of its budget, so that it submits"),
    Category("false_pass", "agent", "Have it rerun its check, and see that its outputs exist"),
    Category("agent_crash", "agent"),
    Category("slow_solution", "agent"),
    Category("no_submission", "agent"),
    Category("invalid_submission", "agent"),
    Category("wrong_answer", "agent"),
    Category("disqualified", "agent"),
)
# The lab lacks what an imported trial's agent left, so it can neither resume nor regrade it.
REMEDIES_FOR_IMPORTS = {
    "cancelled": "Retry these",
    "verifier": "Fix the verifier, and retry",
}


def counts_against_agent(name: str) -> bool:
    return any(category.counts for category in BUILT_IN if category.name == name)
