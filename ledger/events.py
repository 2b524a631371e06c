"""The body of every event type. docs/log-format.md describes each field."""

from typing import Any, ClassVar, Literal

import msgspec

from scoreledger.ledger.end_causes import Category, Cause
from scoreledger.ledger.episode_spec import (
    EpisodeSpec,
    Fields,
    Limits,
    Pacing,
    Place,
    RetryPolicy,
    Rules,
)

LAB_CHAIN = "lab"
ALWAYS_INLINE = ("notes_ref", "detail_ref", "text_ref")

type ScorerError = Literal["timeout", "memory", "exception", "crash", "bad_result", "redacted"]
type Folder = Literal["work", "state", "session"]
FOLDERS: tuple[Folder, ...] = ("work", "state", "session")
type ModelApi = Literal["chat_completions", "responses", "messages", "gemini"]
type CallFault = Literal[
    "error",  # the provider answered with one, as a status or inside a stream
    "connection",  # it could not be reached, or its reply broke off
    "abandoned",  # the agent hung up, and the rest did not come soon after
    "stopped",  # likewise, since the agent had been stopped
    "unmetered",  # the reply is whole, and does not say what was used
]
type UsageEvidence = Literal["observed", "reported"]
type Point = tuple[float, float | None]  # a submission's time and score


def episode_chain(episode_id: str) -> str:
    return f"episode.{episode_id}"


def sweep_chain(sweep_id: str) -> str:
    return f"sweep.{sweep_id}"


class Usage(Fields, frozen=True):
    """Tokens and dollars. None means unreported, which is not zero."""

    n_input_tokens: int | None = None
    n_output_tokens: int | None = None
    n_cache_tokens: int | None = None  # the part of the input that was read from a cache
    cost_usd: float | None = None

    @property
    def n_total_tokens(self) -> int | None:
        return _add(self.n_input_tokens, self.n_output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        cost = _add(self.cost_usd, other.cost_usd)
        return Usage(
            _add(self.n_input_tokens, other.n_input_tokens),
            _add(self.n_output_tokens, other.n_output_tokens),
            _add(self.n_cache_tokens, other.n_cache_tokens),
            None if cost is None else round(cost, 12),  # so that ten dimes reach a dollar
        )

    def beyond(self, other: "Usage") -> "Usage":
        """By how much each amount is more than the other's."""
        pairs = zip(*map(msgspec.structs.astuple, (self, other)), strict=True)
        return Usage(*(ours and max(ours - (theirs or 0), 0) for ours, theirs in pairs))

    def spent(self, limits: Limits) -> Literal["tokens", "cost"] | None:
        if limits.tokens is not None and (self.n_total_tokens or 0) >= limits.tokens:
            return "tokens"
        if limits.cost_usd is not None and (self.cost_usd or 0) >= limits.cost_usd:
            return "cost"
        return None


def _add[N: (int, float)](left: N | None, right: N | None) -> N | None:
    if left is None or right is None:
        return right if left is None else left
    return left + right


class Scored(Fields, frozen=True):
    """A submission's number with its verdict."""

    n: int
    score: float | None
    valid: bool


class Origin(Fields, frozen=True, kw_only=True):
    """What a stream step or a fork inherits from another episode."""

    source: Place
    work_tree: str | None = None
    state_tree: str | None = None
    session_tree: str | None = None
    t: float = 0.0
    submissions: int = 0
    best: Scored | None = None
    last: Scored | None = None
    usage: Usage = Usage()
    partial: tuple[Folder, ...] = ()  # of the trees that it inherits
    follows_loss: bool = False  # a fork's source had been restored in part by then
    is_observed: bool = False  # its `usage`
    call: int | None = None  # of a fork at a model call, which has no trees: a replay makes them


class Notes(Fields, frozen=True):
    """The payload of a verdict or a grade. Only `reason` is ever shown to the agent."""

    reason: str = ""
    diagnostics: dict[str, Any] = {}
    detail: str | None = None

    @property
    def complaint(self) -> str:
        """The last line of a traceback, or else the reason."""
        return (self.detail or "").strip().rpartition("\n")[2] or self.reason


class Setup(Fields, frozen=True, kw_only=True):
    """What Harbor made of an episode's settings, once its sandbox and agent were ready."""

    harbor_version: str
    harbor_digest: str | None
    agent: str
    agent_version: str | None
    resolved: dict[str, float | None]
    network: str | None = None
    substitution: str | None = None
    # On bubblewrap with no stand-in: the digests of the built image, and of its bases by name.
    image: str | msgspec.UnsetType = msgspec.UNSET
    base_images: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    # The user may choose between the first two. An agent's own journal is as exact as a replay.
    resumes_by: Literal["snapshot", "replay", "journal"] | msgspec.UnsetType = msgspec.UNSET


class Body(Fields, frozen=True):
    TYPE: ClassVar[str]


class LabCreated(Body, frozen=True):
    TYPE = "lab.created"
    public_key: str


class CheckpointLogged(Body, frozen=True):
    TYPE = "checkpoint"
    text: str
    reanchored: bool = False
    published: bool = False
    heads: bytes | None = None  # the root over those that changed since the last such event


class Receipt(Body, frozen=True):
    """What outside parties signed for a checkpoint. Whether to trust them is each reader's say."""

    TYPE = "receipt"
    text: str
    timestamps: tuple[bytes, ...]  # RFC 3161 responses
    cosignatures: tuple[str, ...]  # witnesses' signature lines


class KeyRotated(Body, frozen=True):
    TYPE = "key.rotated"
    public_key: str
    text: str


class Reveal(Body, frozen=True):
    TYPE = "reveal"
    trees: tuple[str, ...]


class SeriesKey(Body, frozen=True):
    TYPE = "series.key"
    public_key: bytes


class SeriesProofs(Body, frozen=True):
    """For plans of format 1, which carry no proof of their own."""

    TYPE = "series.proofs"
    proofs: dict[str, bytes]


class ImportedJob(Fields, frozen=True, kw_only=True):
    """What another tool's job said of itself when it was read."""

    key: str  # as `job` in its trials' `episode.imported`
    is_whole: bool  # false where one trial was imported by itself
    planned: int | None = None  # trials, over all its agents
    agents: int | None = None


class SweepPlanned(Body, frozen=True):
    TYPE = "sweep.planned"
    name: str
    episodes: int
    retry: RetryPolicy
    pacing: Pacing
    job: ImportedJob | None = None
    salt: str | None = None  # so that a withheld name cannot be guessed from the body's hash


class SweepRepeated(Body, frozen=True):
    """An earlier plan was asked for again, so it is the latest once more."""

    TYPE = "sweep.repeated"
    sweep: str


class SweepEpisode(Body, frozen=True):
    TYPE = "sweep.episode"
    spec: EpisodeSpec
    proof: bytes | None = None  # of its series' label. It also salts the body's hash.


class SweepRegistered(Body, frozen=True):
    """A receipt covers its plan, and none of its episodes has started."""

    TYPE = "sweep.registered"


class SweepDetached(Body, frozen=True, kw_only=True):
    """From now on workers take its episodes, until it is paused."""

    TYPE = "sweep.detached"
    request: str
    labels: tuple[str, ...] = ()
    gpu_tasks: tuple[str, ...] = ()  # their digests
    concurrency: int | None = None

    def needs(self, spec: EpisodeSpec) -> tuple[str, ...]:
        """The labels that a worker must have."""
        sandbox = {spec.isolation} & {"docker", "bubblewrap"}
        gpu = {"gpu"} if spec.task_digest in self.gpu_tasks else set()
        return tuple(sorted({*self.labels, *sandbox, *gpu}))


class SweepCapped(Body, frozen=True):
    """The dollars that all its episodes may cost together. A later cap replaces it."""

    TYPE = "sweep.capped"
    cost_usd: float


class SweepPaused(Body, frozen=True):
    TYPE = "sweep.paused"
    cause: Cause  # `budget_exhausted` where it has reached its cap
    failures: int


class SweepSealed(Body, frozen=True):
    TYPE = "sweep.sealed"


class EpisodeStarted(Body, frozen=True, kw_only=True):
    TYPE = "episode.started"
    sweep: str
    try_number: int
    epoch: int
    token_hash: str
    retry: RetryPolicy
    spec: EpisodeSpec
    origin: Origin | None = None
    receipt: str | None = None  # the hash of the latest `receipt` event, which it thus follows


class EpisodeResumed(Body, frozen=True):
    TYPE = "episode.resumed"
    sweep: str
    epoch: int
    token_hash: str


class EpisodeCancelled(Body, frozen=True):
    TYPE = "episode.cancelled"


class EpisodeRevived(Body, frozen=True):
    TYPE = "episode.revived"


class EpisodeImported(Body, frozen=True, kw_only=True):
    """Where an imported episode comes from. The times are the source's, not the judge's."""

    TYPE = "episode.imported"
    tool: Literal["harbor", "tide", "inspect", "terminal-bench"]
    trial: str
    trial_id: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    has_result: bool
    detail_ref: str | None = None
    job: str | None = None  # the same for all trials of one job, wherever its folder is
    result_digest: str | None = None


class Timed(Body, frozen=True):
    """An event of a running episode. `t` is the seconds of budget used so far."""

    t: float


class EpisodeInterrupted(Timed, frozen=True):
    TYPE = "episode.interrupted"
    why: Literal["stopped", "silent"]


class TrialStarted(Timed, frozen=True):
    TYPE = "trial.started"
    request: str
    setup: Setup


class AgentStarted(Timed, frozen=True):
    TYPE = "agent.started"


class Clock(Timed, frozen=True):
    TYPE = "clock"


class Submission(Timed, frozen=True):
    TYPE = "submission"
    n: int
    request: str
    size: int
    content_ref: str


class Verdict(Body, frozen=True):
    TYPE = "verdict"
    n: int
    score: float | None
    valid: bool
    error: ScorerError | None
    notes_ref: str


class SubmissionsReported(Timed, frozen=True):
    TYPE = "submissions.reported"
    request: str
    first: int
    points: tuple[Point, ...]


class UsageReported(Timed, frozen=True):
    TYPE = "usage"
    request: str
    usage: Usage


class ModelRequest(Timed, frozen=True, kw_only=True):
    """A call to a model, before it is sent. `call_bodies.py` has the formats of both bodies."""

    TYPE = "model.request"
    n: int
    request: str
    api: ModelApi
    route: str
    host: str | None  # None for a server of the user's own, whose name may be private
    model: str | None
    waited_sec: float  # for a provider's rate limit
    size: int
    base: int | None  # the earlier call from whose request this one copies
    request_ref: str


class ModelReply(Timed, frozen=True, kw_only=True):
    TYPE = "model.reply"
    n: int
    status: int | None
    fault: CallFault | None
    model: str | None
    request_id: str | None  # the provider's
    usage: Usage
    n_cache_write_tokens: int | None  # a part of the input
    n_reasoning_tokens: int | None  # a part of the output
    price: dict[str, float] | None
    first_byte_sec: float | None
    latency_sec: float
    content_type: str | None
    reply_ref: str
    detail_ref: str | None  # what went wrong
    unread: bool = False  # the agent had hung up, or had been stopped


class Replayed(Timed, frozen=True):
    """The agent was started afresh, and given the replies on the log."""

    TYPE = "replay"
    request: str
    caught_up: bool  # false where it diverged
    calls: int  # the replies that it was given


class Trace(Timed, frozen=True):
    TYPE = "trace"
    request: str
    first: int
    count: int
    entries_ref: str


class Snapshot(Timed, frozen=True):
    TYPE = "snapshot"
    n: int
    request: str
    work_tree: str | None
    state_tree: str | None
    session_tree: str | None
    files: int
    size: int
    partial: tuple[Folder, ...] = ()  # the folders of which something was left out
    left_out_files: int = 0
    left_out_size: int = 0
    text_ref: str | None = None  # what was left out, as JSON


class SnapshotsDropped(Body, frozen=True):
    """The files of these snapshots need no longer be stored."""

    TYPE = "snapshots.dropped"
    indexes: tuple[int, ...]  # of their events, in this chain


class WarningLogged(Timed, frozen=True):
    TYPE = "warning"
    request: str
    code: str
    text_ref: str


class ErrorPolicy(Fields, frozen=True):
    """How an exception is treated, where the user overrode Harbor's default."""

    should_retry: bool
    has_valid_reward: bool | None


class AgentEnded(Timed, frozen=True):
    TYPE = "agent.ended"
    cause: Cause
    exit_code: int | None = None
    exception_type: str | None = None
    detail_ref: str | None = None
    models: tuple[str, ...] = ()
    artifact_ref: str | None = None
    artifact_size: int | None = None
    reward: float | None = None
    rewards: dict[str, float] = {}
    reward_valid: bool | None = None  # whether Harbor counts it, in versions that say so
    unverified_step: str | None = None
    error_policy: ErrorPolicy | None = None
    failed_call: int | None = None  # the model call that the agent did not get past

    @property
    def whole_rewards(self) -> dict[str, float]:
        """Harbor averages the steps that were verified, which is no grade for the whole task."""
        return {} if self.unverified_step else self.rewards


class EpisodeGraded(Body, frozen=True, kw_only=True):
    TYPE = "episode.graded"
    reward: float | None
    submission: int | None = None
    valid: bool = False
    error: ScorerError | None = None
    runtime: str | None = None
    notes_ref: str


class EpisodeSealed(Body, frozen=True):
    TYPE = "episode.sealed"
    cause: Cause
    category: Category | None


class Correction(Body, frozen=True):
    """Its author and reason are in the body, so that no redaction can take them away."""

    request: str
    author: str
    reason: str


class Dispute(Correction, frozen=True):
    TYPE = "dispute"
    is_open: bool


class Exclusion(Correction, frozen=True):
    TYPE = "exclusion"
    excluded: bool


class Disqualification(Correction, frozen=True):
    TYPE = "disqualification"
    disqualified: bool


class Dismissal(Correction, frozen=True):
    TYPE = "dismissal"
    flags: tuple[str, ...]
    dismissed: bool


class Retry(Correction, frozen=True):
    """Allows one more try after this one, whatever the plan says."""

    TYPE = "retry"
    try_number: int


class Redaction(Correction, frozen=True):
    TYPE = "redaction"
    episodes: tuple[str, ...]
    refs: tuple[str, ...]


class Regrade(Correction, frozen=True, kw_only=True):
    TYPE = "regrade"
    task_digest: str
    rules: Rules | None = None
    public_tree: str | None = None
    private_tree: str | None = None
    hidden_tree: str | None = None
    setup_tree: str | None = None
    hidden_digest: str | None = None


class RegradeVerdict(Body, frozen=True):
    TYPE = "regrade.verdict"
    n: int
    score: float | None
    valid: bool
    error: ScorerError | None
    notes_ref: str


class RegradeGraded(Body, frozen=True, kw_only=True):
    TYPE = "regrade.graded"
    reward: float | None
    rewards: dict[str, float] = {}
    submission: int | None = None
    valid: bool = False
    error: ScorerError | None = None
    runtime: str | None = None
    notes_ref: str
    cause: Cause
    category: Category | None


class Citation(Fields, frozen=True):
    kind: str
    step: int
    obtained: bool | None


class Review(Body, frozen=True, kw_only=True):
    """A model's verdict on a part of a transcript, from `start` to `end` of its `size` lines."""

    TYPE = "review"
    request: str
    model: str
    rubric: str  # its hash
    start: int
    end: int
    size: int
    verdict: Literal["clean", "flagged", "unknown"] | None  # None: its calls gave no verdict yet
    flags: tuple[Citation, ...]
    calls: int
    usage: Usage
    text_ref: str  # JSON: the model's reason for each flag, or why the verdict is unknown


type TaskVersion = EpisodeSpec | Regrade  # each names a task's digest, rules and trees
type Grade = EpisodeGraded | RegradeGraded

BODY_TYPES: dict[str, type[Body]] = {
    body.TYPE: body
    for body in (*Body.__subclasses__(), *Timed.__subclasses__(), *Correction.__subclasses__())
    if body not in (Timed, Correction)
}


class Event(msgspec.Struct, frozen=True, gc=False):
    """One verified event of the log."""

    chain: str
    index: int
    type: str
    time: float
    hash: str
    body: Body
    payloads: dict[str, bytes]  # by ref: the content of those that travelled with the event

    @property
    def place(self) -> str:
        return f"event {self.index} ({self.type}) of {self.chain}"


def _payload_fields(kind: type[Fields]) -> tuple[str, ...]:
    return tuple(field for field in kind.__struct_fields__ if field.endswith(("_ref", "_tree")))


PAYLOAD_FIELDS = {name: _payload_fields(body) for name, body in BODY_TYPES.items()}
_SPEC_PAYLOAD_FIELDS = _payload_fields(EpisodeSpec)


def named_payloads(body: Body) -> list[tuple[str, str]]:
    """The field and the ref of every payload (`*_ref`) and tree (`*_tree`) that a body names."""
    holder: Fields = body
    fields = PAYLOAD_FIELDS[body.TYPE]
    if isinstance(body, SweepEpisode | EpisodeStarted):
        holder, fields = body.spec, _SPEC_PAYLOAD_FIELDS
    return [(field, ref) for field in fields if (ref := getattr(holder, field))]
