"""What a runner asks of the judge, and what it hears back.

Every request may be sent again, to the same judge or to its successor, and has its effect once.
"""

from typing import Literal

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import Category, Cause
from scoreledger.ledger.events import Point, Setup, SweepPaused, SweepPlanned, Usage
from scoreledger.ledger.fold.tries import Refusal, Spent
from scoreledger.ledger.spec import EpisodeSpec, Pacing, RetryPolicy
from scoreledger.ledger.store import names

HEARTBEAT_SEC = 1.0
PENDING_AFTER_SEC = 0.5  # the judge answers within about this long, if only with `Pending`
POINTS_PER_EVENT = 5000
WORKER_HEARTBEAT_SEC = 2.0

type TraceBatch = tuple[
    str, int
]  # of a trace: the ref of its stored blob, and its number of entries


class Message(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    pass


class FencingToken(msgspec.Struct, frozen=True, array_like=True):
    """A runner's right to an epoch, with its own reading of the episode's clock."""

    episode: str
    token: str
    t: float
    clock_has_stopped: bool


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


class Hello(Message, frozen=True):
    pass


class FindLogged(Message, frozen=True):
    """Asks which of these ids of sweeps and digests of tasks the log has."""

    hashes: list[str]


class Plan(Message, frozen=True):
    """A long plan comes in several of these."""

    sweep: str
    header: SweepPlanned
    specs: list[EpisodeSpec]


class Pause(Message, frozen=True):
    sweep: str
    pause: SweepPaused


class Settle(Message, frozen=True):
    """Seals the sweep if nothing is left of it, and signs a checkpoint."""

    sweep: str | None


class Detach(Message, frozen=True):
    sweep: str
    detachment: ev.SweepDetached


class Cancel(Message, frozen=True):
    episodes: list[str]  # all of one partition


class Revive(Message, frozen=True):
    episodes: list[str]  # likewise


class WorkerHeartbeat(Message, frozen=True):
    worker: WorkerState


class GetClusterStatus(Message, frozen=True):
    pass


class Publish(Message, frozen=True):
    """Logs a checkpoint as one that partial bundles must prove."""


class Reveal(Message, frozen=True):
    trees: list[str]


class Redact(Message, frozen=True):
    redaction: ev.Redaction


class Import(Message, frozen=True, kw_only=True):
    """An episode with many points comes in several of these. Only the last has the `ending`."""

    sweep: str
    episode: str
    source: ev.EpisodeImported
    why_unreadable: str | None = None
    t: float = 0.0
    usage: Usage = Usage()
    first_point: int = 0
    points: tuple[Point, ...] = ()
    ending: Ending | None = None
    was_verified: bool = True


class Correction(Message, frozen=True):
    episode: str


class Dispute(Correction, frozen=True):
    dispute: ev.Dispute


class Exclude(Correction, frozen=True):
    exclusion: ev.Exclusion


class Regrade(Correction, frozen=True):
    regrade: ev.Regrade
    # These two only where the judge does not score the episode itself.
    reward: float | None = None
    rewards: dict[str, float] = {}


class Open(Message, frozen=True):
    sweep: str
    episode: str
    token: str
    revive_before: float  # takes up the episode even if it was cancelled before this time
    detachment: int | None = None  # that of a worker's `WorkItem`


class Fenced(Message, frozen=True):
    fence: FencingToken


class LogSetup(Fenced, frozen=True):
    request: str
    setup: Setup


class AwaitScorer(Fenced, frozen=True):
    """Its image may take minutes to build, or fail to, which is to cost the agent nothing."""


class Begin(Fenced, frozen=True):
    """Starts the clock, or starts it again for a task's next step."""


class Heartbeat(Fenced, frozen=True):
    pass


class Submit(Fenced, frozen=True):
    request: str
    content: bytes | Stored


class ReportUsage(Fenced, frozen=True):
    request: str
    usage: Usage


class ReportSubmissions(Fenced, frozen=True):
    first: int
    points: tuple[Point, ...]


class LogSnapshot(Fenced, frozen=True):
    trees: Trees


class LogTrace(Fenced, frozen=True):
    request: str
    batch: TraceBatch


class ListTrace(Fenced, frozen=True):
    start: int


class Warn(Fenced, frozen=True):
    request: str
    code: str
    text: str


class ListVerdicts(Fenced, frozen=True):
    start: int


class GetBest(Fenced, frozen=True):
    pass


class Interrupt(Fenced, frozen=True):
    trees: Trees | None


class End(Fenced, frozen=True):
    trees: Trees | None
    ending: Ending


class Done(Message, frozen=True):
    pass


class Pending(Message, frozen=True):
    """The judge is at work on the request. Send it again."""


class Failure(Message, frozen=True):
    kind: Literal["input", "verification", "store", "upgrade"]
    text: str


class Stale(Message, frozen=True):
    """The request's epoch is over: another runner has the episode, or the judge gave up."""

    replaced: bool


class NoScorer(Message, frozen=True):
    why: str


class Published(Message, frozen=True):
    text: str


class Welcome(Message, frozen=True):
    salt_key: bytes


class Logged(Message, frozen=True):
    hashes: list[str]


class Detached(Message, frozen=True):
    left: int


class Queues(Message, frozen=True):
    """Each set of labels that some queued episode needs."""

    needs: list[tuple[str, ...]]


class ClusterStatus(Message, frozen=True):
    judges: list[str]
    workers: list[WorkerState]
    needs: list[tuple[str, ...]]


class Standing(Message, frozen=True):
    """Where a running try stands."""

    t: float
    submissions: int
    remaining: int | None
    best: float | None
    usage: Usage
    snapshots: int
    trace_entries: int
    spent: Spent | None
    cancelled: bool


class Opened(Message, frozen=True):
    spec: EpisodeSpec
    try_number: int
    resumed: bool
    standing: Standing
    work_tree: str | None
    state_tree: str | None
    session_tree: str | None
    partial: tuple[ev.Folder, ...] = ()


class Busy(Message, frozen=True):
    """Another runner has the episode."""


class Cancelled(Message, frozen=True):
    pass


class Outcome(Message, frozen=True):
    """A sealed try."""

    reward: float | None
    rewards: dict[str, float]  # all that a verifier gave
    cause: Cause
    category: Category | None
    is_excluded: bool
    graded: float | None  # the reward, even if it is excluded
    exception_type: str | None
    should_retry: bool | None
    try_number: int
    submissions: int
    t: float
    usage: Usage
    sealed_at: float


class Scored(Message, frozen=True):
    n: int
    t: float
    score: float | None
    reason: str
    best: float | None
    remaining: int | None


class Refused(Message, frozen=True):
    why: Refusal | Literal["key_reused"]
    used: int
    retry_after_sec: float = 0.0


class Verdicts(Message, frozen=True):
    """One page. An empty one is the last."""

    page: list[Scored]


class TraceRefs(Message, frozen=True):
    """One page of a trace's batches. An empty one is the last."""

    page: list[str]


class Best(Message, frozen=True):
    scored: Scored | None = None
    content: bytes | Stored = b""


type EpochRequest = (
    LogSetup
    | AwaitScorer
    | Begin
    | Heartbeat
    | Submit
    | ReportUsage
    | ReportSubmissions
    | LogSnapshot
    | LogTrace
    | ListTrace
    | Warn
    | ListVerdicts
    | GetBest
    | Interrupt
    | End
)
type LabRequest = Hello | FindLogged | Plan | Detach | Pause | Settle | Publish | Reveal | Redact
type EpisodeRequest = Open | Cancel | Revive | Import | Dispute | Exclude | Regrade
type Request = LabRequest | WorkerHeartbeat | GetClusterStatus | EpisodeRequest | EpochRequest
type Reply = (
    Done
    | Pending
    | Failure
    | Stale
    | Welcome
    | Logged
    | NoScorer
    | Published
    | Detached
    | Queues
    | ClusterStatus
    | Standing
    | Opened
    | Busy
    | Cancelled
    | Outcome
    | Scored
    | Refused
    | Verdicts
    | TraceRefs
    | Best
)


class Call(msgspec.Struct, frozen=True, array_like=True):
    """`id` lets the judge see that a request is one that it is already at work on."""

    id: str
    request: Request


def subject_of(request: Request) -> str:
    """A judge takes it on no other, so the servers' permissions decide who may ask what."""
    partition = partition_of(request)
    match request:
        case Fenced() | Hello() | WorkerHeartbeat() | Open(detachment=int()):
            return names.judge_subject("work", partition)
        case GetClusterStatus():
            return names.judge_subject("ask", partition)
    return names.judge_subject("direct", partition)


def partition_of(request: Request) -> str:
    """The judge that holds it answers."""
    match request:
        case Fenced():
            return names.partition_of(request.fence.episode)
        case Open() | Import() | Correction():
            return names.partition_of(request.episode)
        case Cancel() | Revive():
            return names.partition_of("".join(request.episodes[:1]))
    return names.LAB_PARTITION


encode = msgspec.msgpack.Encoder().encode
decode_call = msgspec.msgpack.Decoder(Call).decode
decode_work_item = msgspec.msgpack.Decoder(WorkItem).decode
_reply_decoder: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)
decode_reply = _reply_decoder.decode
