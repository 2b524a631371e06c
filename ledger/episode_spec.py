"""What a plan fixes about an episode before it runs."""

from typing import Any, Literal

import msgspec

PYTHON_PATTERN = r"^3\.\d+(\.\d+)?\Z"
PACKAGE_PATTERN = r"^\w[\w.-]*==[\w.+!-]+\Z"
# The bounds of any limit.
MAX_SECONDS = 10 * 365 * 86400
MAX_COUNT = 2**53
ARM_TAG = "arm"  # the tag that names an entry of a sweep's agents

type Evidence = Literal["judged", "reported", "imported", "simulated"]
type ResumeBy = Literal["snapshot", "replay"]
type InfrastructureCause = Literal["environment", "provider", "verifier"]


class Fields(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Logged data. A field that this release does not know must stop it, not be skipped."""


class Limits(Fields, frozen=True):
    """The budget in force: what the user asked for, within the task's own limits."""

    time_sec: float
    submissions: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None


class Rules(Fields, frozen=True, kw_only=True):
    """How a judged task is scored: its scorers' paths, and its settings in task.toml."""

    scorer: str
    final_scorer: str | None = None
    artifact: str | None = None
    feedback: bool = True
    counts: Literal["best", "last"] = "best"
    success_threshold: float | None = None
    no_submission_reward: float | None = None
    max_submissions: int | None = None
    min_interval_sec: float = 0.0
    max_submission_bytes: int = 16 * 2**20
    scorer_timeout_sec: float = 600.0
    scorer_memory_mb: int = 2048
    python: str | None = None
    packages: tuple[str, ...] = ()
    has_hidden_data: bool = False  # whether any file but the final scorer is hidden
    audit_tolerance: float = 0.0
    recomputable: bool = True


class RetryPolicy(Fields, frozen=True):
    """After which causes an episode gets another try, and how often."""

    causes: tuple[InfrastructureCause, ...] = ("environment", "provider")
    max_retries: int = 2

    def allows(self, cause: str, try_number: int, should_retry: bool | None) -> bool:
        """`should_retry` is what the user set for the try's exception, if anything."""
        is_wanted = cause in self.causes if should_retry is None else should_retry
        return is_wanted and try_number < self.max_retries


class Pacing(Fields, frozen=True, kw_only=True):
    """How a runner works through a plan. None of it is part of an episode's identity."""

    concurrency: int = 4
    pause_after: int = 5
    retry_wait_sec: float = 5.0
    snapshot_every_sec: float = 30.0
    snapshot_max_bytes: int = 4 * 2**30
    resume_by: ResumeBy | None = None  # by default, as suits each episode


class Place(Fields, frozen=True):
    """One event of an episode, by its index in that episode's chain."""

    episode: str
    index: int


class EpisodeSpec(Fields, frozen=True, kw_only=True):
    """One planned episode."""

    id: str
    task: str  # its name
    task_digest: str
    agent: str
    agent_version: str | None = None
    agent_digest: str  # the hash of the agent's settings and scripts
    model: str | None = None
    attempt: int = 0  # this, `tags` and `key` are as the user gave them
    tags: dict[str, Any] = {}
    key: str | None = None
    limits: Limits  # a `time_sec` of 0 means unknown
    rules: Rules | None = None
    rescale: dict[str, str | float] | None = None  # the `kind` and anchors of the task's scale
    executor: str
    settings: dict[str, Any] | None = None  # what the user set of Harbor's configuration
    isolation: str
    evidence: Evidence
    stream: str | None = None  # this and the next two are for a stream's step
    position: int | None = None
    predecessor: str | None = None
    fork: Place | None = None  # the snapshot or `model.request` that a fork starts from
    agent_ref: str  # JSON: the agent's settings and scripts, without secrets
    public_tree: str | None = None  # the task's files that the agent sees
    private_tree: str | None = None  # its other files, except hidden ones
    hidden_tree: str | None = None  # its hidden files
    # The files that a runner needs for a Harbor trial. For a judged task, it lacks the tests, the
    # scorer and hidden files.
    setup_tree: str | None = None
    hidden_digest: str | None = None

    @property
    def source(self) -> str | None:
        """The episode that a fork or a stream's step continues from."""
        return self.fork.episode if self.fork else self.predecessor

    @property
    def agent_with_model(self) -> str:
        return f"{self.agent} ({self.model})" if self.model else self.agent

    def conditions(self) -> bytes:
        """Equal for all attempts at the same thing, however they are tagged or named.

        Logged proofs are of these very bytes, so a later field must not change them.
        """
        agent = (self.agent, self.agent_digest, self.model, self.limits)
        place = (self.settings, self.isolation, self.evidence, self.position, self.fork)
        return msgspec.json.encode([self.task_digest, agent, place], order="sorted")

    def is_like(self, other: "EpisodeSpec") -> bool:
        return self is other or self.conditions() == other.conditions()
