"""What a runner asks of the judge, and what it hears back.

Every request may be sent again, to the same judge or to its successor, and has its effect once.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, Literal, NamedTuple, Union

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import Category, Cause
from scoreledger.ledger.episode_spec import EpisodeSpec, Pacing, RetryPolicy
from scoreledger.ledger.fold.tries import Refusal, Spent
from scoreledger.ledger.recording import Recording
from scoreledger.ledger.store import names

HEARTBEAT_SEC = 1.0
PENDING_AFTER_SEC = 0.5  # the judge answers within about this long, if only with `Pending`
POINTS_PER_EVENT = 5000
WORKER_HEARTBEAT_SEC = 2.0

type TraceBatch = tuple[str, int]  # the ref of its stored blob, and its number of entries


def hash_token(token: str) -> str:
    """The hash that the log holds in place of an epoch's token."""
    return sha256(token.encode()).hexdigest()


class _Message(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    pass


class FencingToken(msgspec.Struct, frozen=True, array_like=True):
    """A runner's right to an epoch, with its own reading of the episode's clock."""

    episode: str
    token: str
    t: float
    clock_has_stopped: bool
    clock_is_paused: bool = False  # the gateway is making the agent wait


class Stored(msgspec.Struct, frozen=True):
    """Content too large for a message, as the ref of its blob."""

    ref: str


class Trees(msgspec.Struct, frozen=True):
    """A snapshot whose blobs are already stored."""

    request: str
    work_tree: str | None
    state_tree: str | None
    session_tree: str | None
    files: int
    size: int
    partial: tuple[ev.Folder, ...] = ()
    left_out_files: int = 0
    left_out_size: int = 0
    left_out: bytes = b""  # as JSON


class Ending(msgspec.Struct, frozen=True):
    cause: Cause
    exit_code: int | None = None
    exception_type: str | None = None
    detail: str | None = None
    models: tuple[str, ...] = ()
    artifact: Stored | None = None
    trace: tuple[TraceBatch, ...] = ()
    trace_from: int = 0  # the number of its first entry
    # These two only where the judge does not score the episode itself.
    reward: float | None = None
    rewards: dict[str, float] = {}
    reward_valid: bool | None = None
    unverified_step: str | None = None
    error_policy: ev.ErrorPolicy | None = None
    failed_call: int | None = None


class WorkItem(msgspec.Struct, frozen=True):
    """An episode in the workers' queue."""

    sweep: str
    detachment: int  # its number
    spec: EpisodeSpec
    retry: RetryPolicy
    pacing: Pacing


class WorkerState(msgspec.Struct, frozen=True):
    name: str
    labels: tuple[str, ...]
    slots: int
    running: int
    finished: int
    status: Literal["working", "draining", "gone"]
    problem: str | None  # why it last had to give an episode back


class Request(_Message, frozen=True):
    pass


class Hello(Request, frozen=True):
    """Asks for the key with which a runner salts its blobs."""


class FindLogged(Request, frozen=True):
    """Asks which of these ids of sweeps and digests of tasks the log has."""

    hashes: list[str]


class Plan(Request, frozen=True):
    """Asks to log a plan. A long plan comes in several of these."""

    sweep: str
    header: ev.SweepPlanned
    specs: list[EpisodeSpec]


class Cap(Request, frozen=True):
    sweep: str
    cost_usd: float


class Pause(Request, frozen=True):
    sweep: str
    pause: ev.SweepPaused


class Settle(Request, frozen=True):
    """Seals the sweep if nothing is left of it, and signs a checkpoint."""

    sweep: str | None


class Detach(Request, frozen=True):
    sweep: str
    detachment: ev.SweepDetached


class Cancel(Request, frozen=True):
    episodes: list[str]  # all of one partition


class Revive(Request, frozen=True):
    episodes: list[str]  # likewise


class WorkerHeartbeat(Request, frozen=True):
    worker: WorkerState


class GetClusterStatus(Request, frozen=True):
    """Asks which judges and workers there are."""


class Publish(Request, frozen=True):
    """Logs a checkpoint as one that partial bundles must prove."""


class GetCheckpoint(Request, frozen=True):
    """Asks for a checkpoint that outside parties can sign."""


class LogReceipt(Request, frozen=True):
    receipt: ev.Receipt


class Register(Request, frozen=True):
    """Registers a sweep. Send it once a receipt for the sweep's plan is logged."""

    sweep: str


class FindRegistered(Request, frozen=True):
    """Asks for the ids of the registered sweeps of this name."""

    name: str


class Reveal(Request, frozen=True):
    trees: list[str]


class Redact(Request, frozen=True):
    redaction: ev.Redaction


class Import(Request, frozen=True, kw_only=True):
    """An episode with many points comes in several of these. Only the last has the `ending`."""

    sweep: str
    episode: str
    source: ev.EpisodeImported
    why_unreadable: str | None = None
    t: float = 0.0
    usage: ev.Usage = ev.Usage()
    first_point: int = 0
    points: tuple[ev.Point, ...] = ()
    ending: Ending | None = None
    was_verified: bool = True


class Correction(Request, frozen=True):
    episode: str


class Mark(Correction, frozen=True):
    """A correction that needs nothing of the judge but its signature."""

    dispute: ev.Dispute | None = None
    exclusion: ev.Exclusion | None = None
    disqualification: ev.Disqualification | None = None
    dismissal: ev.Dismissal | None = None


class AllowRetry(Correction, frozen=True):
    retry: ev.Retry


class LogReview(Correction, frozen=True):
    review: ev.Review
    reasons: list[str]


class DropSnapshots(Correction, frozen=True):
    """The judge skips snapshots that are already dropped, or are now needed."""

    indexes: tuple[int, ...]


class Regrade(Correction, frozen=True):
    regrade: ev.Regrade
    # These two only where the judge does not score the episode itself.
    reward: float | None = None
    rewards: dict[str, float] = {}


class Open(Request, frozen=True):
    sweep: str
    episode: str
    token: str
    revive_before: float  # takes up the episode even if it was cancelled before this time
    detachment: int | None = None  # that of a worker's `WorkItem`


class EpochRequest(Request, frozen=True):
    """Only the runner that has the episode may ask these."""

    fence: FencingToken


class LogSetup(EpochRequest, frozen=True):
    request: str
    setup: ev.Setup


class AwaitScorer(EpochRequest, frozen=True):
    """Waits for the scorer. Its image may be slow to build, or fail, at no cost to the agent."""


class Begin(EpochRequest, frozen=True):
    """Starts the clock, or starts it again for a task's next step."""


class Heartbeat(EpochRequest, frozen=True):
    pass


class Submit(EpochRequest, frozen=True):
    request: str
    content: bytes | Stored


class ReportUsage(EpochRequest, frozen=True):
    request: str
    usage: ev.Usage


class LogCall(EpochRequest, frozen=True):
    """The judge fills in the event's `t`, `n` and ref."""

    call: ev.ModelRequest
    body: bytes | Stored


class LogReply(EpochRequest, frozen=True):
    """The judge fills in the event's `t` and refs."""

    reply: ev.ModelReply
    body: bytes | Stored
    detail: str | None


class GetRecording(EpochRequest, frozen=True):
    """Asks for a page of the try's `Recording`, which is packed with its inline payloads."""

    start: int


class LogReplay(EpochRequest, frozen=True):
    """The judge fills in the event's `t`."""

    replayed: ev.Replayed


class ReportSubmissions(EpochRequest, frozen=True):
    first: int
    points: tuple[ev.Point, ...]


class LogSnapshot(EpochRequest, frozen=True):
    trees: Trees


class LogTrace(EpochRequest, frozen=True):
    request: str
    batch: TraceBatch


class ListTrace(EpochRequest, frozen=True):
    start: int


class Warn(EpochRequest, frozen=True):
    request: str
    code: str
    text: str


class ListVerdicts(EpochRequest, frozen=True):
    start: int


class GetBest(EpochRequest, frozen=True):
    pass


class Interrupt(EpochRequest, frozen=True):
    trees: Trees | None


class End(EpochRequest, frozen=True):
    trees: Trees | None
    ending: Ending


class Reply(_Message, frozen=True):
    pass


class Done(Reply, frozen=True):
    pass


class Pending(Reply, frozen=True):
    """The judge is at work on the request. Send it again."""


class Failure(Reply, frozen=True):
    kind: Literal["input", "verification", "store", "upgrade"]
    text: str


class Stale(Reply, frozen=True):
    """The request's epoch is over: another runner has the episode, or the judge gave up."""

    replaced: bool


class NoScorer(Reply, frozen=True):
    why: str


class Published(Reply, frozen=True):
    text: str


class Welcome(Reply, frozen=True):
    salt_key: bytes


class Logged(Reply, frozen=True):
    hashes: list[str]


class Detached(Reply, frozen=True):
    left: int


class Queues(Reply, frozen=True):
    """Each set of labels that some queued episode needs."""

    needs: list[tuple[str, ...]]


class ClusterStatus(Reply, frozen=True):
    judges: list[str]
    workers: list[WorkerState]
    needs: list[tuple[str, ...]]


class Standing(Reply, frozen=True):
    """Where a running try stands."""

    t: float
    submissions: int
    remaining: int | None
    best: float | None
    usage: ev.Usage
    snapshots: int
    trace_entries: int
    spent: Spent | None
    cancelled: bool
    calls: int
    sweep_cap: Literal["below", "reached"] | None


class Opened(Reply, frozen=True):
    spec: EpisodeSpec
    try_number: int
    resumed: bool
    standing: Standing
    work_tree: str | None
    state_tree: str | None
    session_tree: str | None
    partial: tuple[ev.Folder, ...] = ()
    has_calls: bool = False  # its own, or those before the call at which it was forked
    needs_replay: bool = False  # it is such a fork, and has no snapshot yet


class Busy(Reply, frozen=True):
    """Another runner has the episode."""


class Cancelled(Reply, frozen=True):
    pass


class AtCap(Reply, frozen=True):
    """The sweep has reached its cost cap."""


class Admitted(Reply, frozen=True):
    """The call is on the log, and may be sent."""

    n: int


class Outcome(Reply, frozen=True):
    """A sealed try."""

    reward: float | None
    rewards: dict[str, float]  # all that a verifier gave
    cause: Cause
    category: Category | None
    is_excluded: bool
    is_disqualified: bool
    graded: float | None  # the reward, even if it is excluded or disqualified
    exception_type: str | None
    should_retry: bool | None
    try_number: int
    submissions: int
    t: float
    usage: ev.Usage
    own_tokens: int | None  # the agent's count, where the gateway's is another
    sealed_at: float


class Scored(Reply, frozen=True):
    n: int
    t: float
    score: float | None
    reason: str
    best: float | None
    remaining: int | None


class Refused(Reply, frozen=True):
    why: Refusal | Literal["key_reused"]
    used: int
    retry_after_sec: float = 0.0


class Verdicts(Reply, frozen=True):
    """One page of verdicts. An empty page is the last."""

    page: list[Scored]


class TraceRefs(Reply, frozen=True):
    """One page of a trace's batches. An empty one is the last."""

    page: list[str]


class RecordingPage(Reply, frozen=True):
    """One page of a recording. An empty page is the last."""

    page: bytes


class Best(Reply, frozen=True):
    scored: Scored | None = None
    content: bytes | Stored = b""


class Call(NamedTuple):
    """A request on the wire. `id` lets the judge recognise one that it is already working on."""

    id: str
    request: Request


def subject_of(request: Request) -> str:
    """A judge accepts the request only on this subject, so the servers' permissions decide who may
    ask what."""
    partition = partition_of(request)
    match request:
        case EpochRequest() | Hello() | WorkerHeartbeat() | Open(detachment=int()):
            return names.judge_subject("work", partition)
        case GetClusterStatus():
            return names.judge_subject("ask", partition)
    return names.judge_subject("direct", partition)


def partition_of(request: Request) -> str:
    """The judge that holds this partition answers the request."""
    match request:
        case EpochRequest():
            return names.partition_of(request.fence.episode)
        case Open() | Import() | Correction():
            return names.partition_of(request.episode)
        case Cancel() | Revive():
            return names.partition_of("".join(request.episodes[:1]))
    return names.LAB_PARTITION


def _any_of(base: type[_Message]) -> Any:
    """The union of its subclasses that have none of their own."""
    return Union[tuple(map(_any_of, base.__subclasses__())) or base]  # noqa: UP007


def decode_call(data: bytes) -> Call:
    return Call(*_call_decoder.decode(data))


_call_decoder = msgspec.msgpack.Decoder(tuple[str, _any_of(Request)])  # type: ignore[misc]
encode = msgspec.msgpack.Encoder().encode
decode_reply: Callable[[bytes], Reply] = msgspec.msgpack.Decoder(_any_of(Reply)).decode
decode_recording = msgspec.msgpack.Decoder(tuple[Recording, dict[str, bytes | None]]).decode
decode_work_item = msgspec.msgpack.Decoder(WorkItem).decode
