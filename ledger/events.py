"""The body of every event type. docs/generate.py renders these docstrings and comments.

Every field is written, unless its type says "absent". Null means none or unknown.

`t` is the number of seconds of budget that the try has used. `request` identifies the call that
caused an event, so that a repeated call is not logged twice. A field that ends in `_ref` names a
payload, and one that ends in `_tree` names a folder. A correction has its `author` and `reason`.
"""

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

    source: Place  # the event that it starts from
    work_tree: str | None = None
    state_tree: str | None = None
    session_tree: str | None = None
    t: float = 0.0  # this and the next four are inherited only by a fork
    submissions: int = 0
    best: Scored | None = None
    last: Scored | None = None
    usage: Usage = Usage()
    partial: tuple[Folder, ...] = ()  # the inherited trees that lack some files
    follows_loss: bool = False  # the fork's source had itself been restored in part
    is_observed: bool = False  # the gateway counted its `usage`
    # The `n` of the `model.request` that a fork starts at. Such a fork has no trees, and inherits
    # what was used before that event.
    call: int | None = None


class Notes(Fields, frozen=True):
    """The JSON payload of a `notes_ref`. Only `reason` is ever shown to the agent."""

    reason: str = ""
    diagnostics: dict[str, Any] = {}  # the scorer's other fields
    detail: str | None = None  # a failed scorer's traceback

    @property
    def complaint(self) -> str:
        """The last line of a traceback, or else the reason."""
        return (self.detail or "").strip().rpartition("\n")[2] or self.reason


class Setup(Fields, frozen=True, kw_only=True):
    """What Harbor made of an episode's settings, once its sandbox and agent were ready."""

    harbor_version: str
    harbor_digest: str | None  # Harbor's hash of a task that it verifies
    agent: str  # this and the version are as the agent gave them
    agent_version: str | None
    # Timeouts and resources. On bubblewrap, `held_cpus` and `held_memory_mb` are the limits that
    # the kernel enforced, or null.
    resolved: dict[str, float | None]
    network: str | None = None
    substitution: str | None = None  # what was used in place of the task's image
    # The image's digest, if bubblewrap built the real one.
    image: str | msgspec.UnsetType = msgspec.UNSET
    # The digest of each pulled image, by name.
    base_images: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    # `pacing` can choose between the first two. `journal` is for an agent that resumes from its own
    # events.
    resumes_by: Literal["snapshot", "replay", "journal"] | msgspec.UnsetType = msgspec.UNSET


class Body(Fields, frozen=True):
    TYPE: ClassVar[str]


class LabCreated(Body, frozen=True):
    """The log's first event."""

    TYPE = "lab.created"
    public_key: str


class CheckpointLogged(Body, frozen=True):
    """A signed root of the log."""

    TYPE = "checkpoint"
    text: str  # the checkpoint
    # The checkpoint file was missing, so an earlier loss of events would not show.
    reanchored: bool = False
    published: bool = False  # `scoreledger checkpoint` printed it
    # `HEADS`. Null if it is published, because it then binds those of an earlier event.
    heads: bytes | None = None


class Receipt(Body, frozen=True):
    """What outside parties signed for a checkpoint. Each reader decides whether to trust them."""

    TYPE = "receipt"
    text: str  # the checkpoint
    timestamps: tuple[bytes, ...]  # RFC 3161 responses
    cosignatures: tuple[str, ...]  # witnesses' signature lines


class KeyRotated(Body, frozen=True):
    """The lab has a new key."""

    TYPE = "key.rotated"
    public_key: str  # the new one
    text: str  # a checkpoint that both keys signed


class Reveal(Body, frozen=True):
    """Hidden files have been exported for others to see."""

    TYPE = "reveal"
    trees: tuple[str, ...]  # each is a `hidden_tree`


class SeriesKey(Body, frozen=True):
    """The key of the VRF. It is logged once, before the first plan with a label."""

    TYPE = "series.key"
    public_key: bytes


class SeriesProofs(Body, frozen=True):
    """For plans of format 1, which carry no proof of their own."""

    TYPE = "series.proofs"
    proofs: dict[str, bytes]  # by message


class ImportedJob(Fields, frozen=True, kw_only=True):
    """What another tool's job said of itself when it was read."""

    key: str  # the same as `job` in its trials' `episode.imported`
    is_whole: bool  # false where one trial was imported by itself
    planned: int | None = None  # trials, over all its agents
    agents: int | None = None  # how many there are


class SweepPlanned(Body, frozen=True):
    """Begins a sweep's plan."""

    TYPE = "sweep.planned"
    name: str
    episodes: int  # how many `sweep.episode` events follow
    retry: RetryPolicy
    pacing: Pacing
    job: ImportedJob | None = None  # for an import
    salt: str | None = None  # random, so that a withheld name cannot be guessed


class SweepRepeated(Body, frozen=True):
    """A plan was run again after a later one had superseded some of its episodes.

    It is now the latest plan again.
    """

    TYPE = "sweep.repeated"
    sweep: str  # its id


class SweepEpisode(Body, frozen=True):
    """One planned episode."""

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
    labels: tuple[str, ...] = ()  # those that a worker needs
    gpu_tasks: tuple[str, ...] = ()  # digests of the tasks that also need the label `gpu`
    concurrency: int | None = None  # null for no limit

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
    """The sweep starts no more episodes until it is resumed."""

    TYPE = "sweep.paused"
    cause: Cause  # `budget_exhausted` if it has reached its cap
    failures: int  # how many came in a row


class SweepSealed(Body, frozen=True):
    """Every episode of the sweep has finished."""

    TYPE = "sweep.sealed"


class EpisodeStarted(Body, frozen=True, kw_only=True):
    """Begins a try and its first epoch."""

    TYPE = "episode.started"
    sweep: str  # its id
    try_number: int  # from 0
    epoch: int  # from 0
    token_hash: str  # of the runner's token for this epoch. It is empty for an import.
    retry: RetryPolicy
    spec: EpisodeSpec
    origin: Origin | None = None
    receipt: str | None = None  # the hash of the latest `receipt` event


class EpisodeResumed(Body, frozen=True):
    """Begins another epoch of the same try. The judge now refuses runners of older epochs."""

    TYPE = "episode.resumed"
    sweep: str
    epoch: int
    token_hash: str


class EpisodeCancelled(Body, frozen=True):
    """The episode is cancelled until its next start, resume or revival."""

    TYPE = "episode.cancelled"


class EpisodeRevived(Body, frozen=True):
    """A cancelled episode is due to run again."""

    TYPE = "episode.revived"


class EpisodeImported(Body, frozen=True, kw_only=True):
    """Where an imported episode comes from.

    It comes before the try, and again if the result appears later.
    """

    TYPE = "episode.imported"
    tool: Literal["harbor", "tide", "inspect", "terminal-bench"]
    trial: str  # its name, or tide's key
    trial_id: str | None = None
    started_at: float | None = None  # in Unix seconds, as the source has it
    finished_at: float | None = None  # in Unix seconds too
    has_result: bool
    detail_ref: str | None = None  # why it has no result
    job: str | None = None  # a hash that all trials of one job share
    result_digest: str | None = None  # a hash of its rewards, exception type and usage


class Timed(Body, frozen=True):
    """An event of a running episode. `t` is the seconds of budget used so far."""

    t: float


class EpisodeInterrupted(Timed, frozen=True):
    """Ends an epoch."""

    TYPE = "episode.interrupted"
    why: Literal["stopped", "silent"]  # its runner stopped it, or no longer answered


class TrialStarted(Timed, frozen=True):
    """A Harbor trial is ready for its agent."""

    TYPE = "trial.started"
    request: str
    setup: Setup


class AgentStarted(Timed, frozen=True):
    """The clock runs from here. It does not run between a task's steps."""

    TYPE = "agent.started"


class Clock(Timed, frozen=True):
    """Records the time used, so that a crash gives back little of it."""

    TYPE = "clock"


class Submission(Timed, frozen=True):
    """An answer that the judge has admitted."""

    TYPE = "submission"
    n: int  # from 0
    request: str
    size: int  # in bytes
    content_ref: str


class Verdict(Body, frozen=True):
    """The score of submission `n`."""

    TYPE = "verdict"
    n: int
    score: float | None
    valid: bool
    error: ScorerError | None  # why the score is null
    notes_ref: str


class SubmissionsReported(Timed, frozen=True):
    """Scores that a task's own judge reported."""

    TYPE = "submissions.reported"
    request: str
    first: int  # the number of the first
    points: tuple[Point, ...]  # a time and a score for each


class UsageReported(Timed, frozen=True):
    """The agent's own count of what it used."""

    TYPE = "usage"
    request: str
    usage: Usage  # to add to its totals


class ModelRequest(Timed, frozen=True, kw_only=True):
    """A call to a model, logged before it is sent."""

    TYPE = "model.request"
    n: int  # from 0
    request: str
    api: ModelApi
    route: str
    host: str | None  # None for a server of the user's own, whose name may be private
    model: str | None
    waited_sec: float  # for a provider's rate limit
    size: int  # in bytes
    base: int | None  # the `n` of the earlier request that this one copies from
    request_ref: str


class ModelReply(Timed, frozen=True, kw_only=True):
    """The reply to call `n`. The table `model_calls` has the same fields."""

    TYPE = "model.reply"
    n: int
    status: int | None
    fault: CallFault | None  # the table `model_calls` explains each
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
    """The agent was started again, and given the logged replies."""

    TYPE = "replay"
    request: str
    caught_up: bool  # false where it diverged
    calls: int  # how many replies it was given


class Trace(Timed, frozen=True):
    """A batch of what the agent, its harness and its verifier wrote."""

    TYPE = "trace"
    request: str
    first: int  # the number of its first entry in the try, from 0
    count: int  # how many entries it has
    entries_ref: str


class Snapshot(Timed, frozen=True):
    """A saved copy of the agent's files."""

    TYPE = "snapshot"
    n: int  # from 0
    request: str
    work_tree: str | None
    state_tree: str | None
    session_tree: str | None  # a Harbor trial's folder, with the agent's conversation
    files: int
    size: int
    partial: tuple[Folder, ...] = ()  # the folders that lack some files
    left_out_files: int = 0
    left_out_size: int = 0
    # A JSON list of the 50 largest parts that were left out. Each has `folder`, `path` (cut at 300
    # characters), `why`, `files` and `size`.
    text_ref: str | None = None


class SnapshotsDropped(Body, frozen=True):
    """The files of these snapshots need no longer be stored."""

    TYPE = "snapshots.dropped"
    indexes: tuple[int, ...]  # of their events, in this chain


class WarningLogged(Timed, frozen=True):
    """Something that a reader of the results should know.

    In a try that was resumed or has an `origin`, these codes say that something was not restored:
    `restored_in_part`, `saved_system_gone`, `saved_system_outdated`, `saved_system_unusable` and
    `sidecars_restarted`. A failure that would be the agent's is then sealed with the category
    `partial_restore`.

    The code `answer_uploaded` says that one of the agent's files has text of the task's solution or
    tests.
    """

    TYPE = "warning"
    request: str
    code: str
    text_ref: str


class ErrorPolicy(Fields, frozen=True):
    """How an exception is treated, where the user overrode Harbor's default."""

    should_retry: bool
    has_valid_reward: bool | None


class AgentEnded(Timed, frozen=True):
    """The agent has stopped."""

    TYPE = "agent.ended"
    cause: Cause
    exit_code: int | None = None
    exception_type: str | None = None
    detail_ref: str | None = None  # the end of its stderr or exception
    models: tuple[str, ...] = ()  # those that answered
    artifact_ref: str | None = None  # the file that it left
    artifact_size: int | None = None
    reward: float | None = None  # this and `rewards` are set if the judge does not score
    rewards: dict[str, float] = {}
    reward_valid: bool | None = None  # whether Harbor counts the trial, if its version says
    unverified_step: str | None = None  # a step that `rewards` leaves out
    error_policy: ErrorPolicy | None = None
    failed_call: int | None = None  # the `n` of the model call that the agent did not get past

    @property
    def whole_rewards(self) -> dict[str, float]:
        """Harbor averages the steps that were verified, which is no grade for the whole task."""
        return {} if self.unverified_step else self.rewards


class EpisodeGraded(Body, frozen=True, kw_only=True):
    """The try's reward."""

    TYPE = "episode.graded"
    reward: float | None
    submission: int | None = None  # the `n` that counted
    valid: bool = False
    error: ScorerError | None = None
    runtime: str | None = None  # the scorer's Python and packages
    notes_ref: str


class EpisodeSealed(Body, frozen=True):
    """Ends the try."""

    TYPE = "episode.sealed"
    cause: Cause
    category: Category | None  # null for a success


class Correction(Body, frozen=True):
    """Its author and reason are in the body, so that no redaction can take them away."""

    request: str
    author: str
    reason: str


class Dispute(Correction, frozen=True):
    """Marks the result as contested."""

    TYPE = "dispute"
    is_open: bool  # false if it is settled


class Exclusion(Correction, frozen=True):
    """Takes the result out of every mean."""

    TYPE = "exclusion"
    excluded: bool  # false undoes it


class Disqualification(Correction, frozen=True):
    """Counts the result as a failure."""

    TYPE = "disqualification"
    disqualified: bool  # false undoes it


class Dismissal(Correction, frozen=True):
    """Closes flags. The flags themselves are derived, and not logged."""

    TYPE = "dismissal"
    flags: tuple[str, ...]  # their ids
    dismissed: bool  # false undoes it


class Retry(Correction, frozen=True):
    """Allows one more try after this one, whatever the plan says."""

    TYPE = "retry"
    try_number: int  # the last try


class Redaction(Correction, frozen=True):
    """Withholds payloads.

    One request is logged as an event with the `refs`, and an event with the `episodes` of each
    series. In format 1, one event has both.
    """

    TYPE = "redaction"
    episodes: tuple[str, ...]  # those that name any of the payloads
    refs: tuple[str, ...]  # the payloads


class Regrade(Correction, frozen=True, kw_only=True):
    """Begins a regrade of the last try. The task's fields are as in `EpisodeSpec`."""

    TYPE = "regrade"
    task_digest: str
    rules: Rules | None = None
    public_tree: str | None = None
    private_tree: str | None = None
    hidden_tree: str | None = None
    setup_tree: str | None = None
    hidden_digest: str | None = None


class RegradeVerdict(Body, frozen=True):
    """As `verdict`, in a regrade."""

    TYPE = "regrade.verdict"
    n: int
    score: float | None
    valid: bool
    error: ScorerError | None
    notes_ref: str


class RegradeGraded(Body, frozen=True, kw_only=True):
    """Ends a regrade. Its fields are as in `episode.graded` and `episode.sealed`."""

    TYPE = "regrade.graded"
    reward: float | None
    rewards: dict[str, float] = {}  # a verifier's
    submission: int | None = None
    valid: bool = False
    error: ScorerError | None = None
    runtime: str | None = None
    notes_ref: str
    cause: Cause
    category: Category | None


class Citation(Fields, frozen=True):
    """A flag that a model raised, at a step of the transcript."""

    kind: str
    step: int
    obtained: bool | None  # whether the agent got anything


class Review(Body, frozen=True, kw_only=True):
    """A model's verdict on a part of a transcript, from `start` to `end` of its `size` lines."""

    TYPE = "review"
    request: str
    model: str
    rubric: str  # its SHA-256
    start: int
    end: int
    size: int
    verdict: Literal["clean", "flagged", "unknown"] | None  # null in the event before each call
    flags: tuple[Citation, ...]
    calls: int  # this and `usage` count only what no earlier event has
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
