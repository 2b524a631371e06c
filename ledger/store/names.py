"""The names of streams and subjects."""

from typing import Literal
from zlib import crc32

EVENTS = "SCORELEDGER_EVENTS"
BLOBS = "SCORELEDGER_BLOBS"
HIDDEN = "SCORELEDGER_HIDDEN"
PACKS = "SCORELEDGER_PACKS"  # small blobs of BLOBS, many to a message, in a lab in a folder
BLOB_STREAMS = (BLOBS, HIDDEN, PACKS)
# These two only in a lab at a URL. Nothing in them is a result.
NOTICES = "SCORELEDGER_NOTICES"
QUEUE = "SCORELEDGER_QUEUE"

SUBJECTS = {
    EVENTS: "scoreledger.log",
    BLOBS: "scoreledger.blob",
    HIDDEN: "scoreledger.hidden",
    PACKS: "scoreledger.pack",
    NOTICES: "scoreledger.notice",
    QUEUE: "scoreledger.queue",
}
JUDGE = "scoreledger.judge"
JETSTREAM = "$JS.API"
IMPORTED_JETSTREAM = "scoreledger.js"  # the same, as an account other than the judges' sees it
# The subjects to which a reader of the log and its blobs must be allowed to publish.
READ_BLOBS = f"{JETSTREAM}.STREAM.MSG.GET.{BLOBS}"
READ_LOG = (
    *(f"{JETSTREAM}.STREAM.{call}.{EVENTS}" for call in ("INFO", "MSG.GET")),
    *(f"{JETSTREAM}.CONSUMER.{call}.{EVENTS}.*" for call in ("CREATE", "MSG.NEXT", "DELETE")),
    READ_BLOBS,
)
GET_PACK = f"{JETSTREAM}.DIRECT.GET.{PACKS}"
READ_PACKS = (GET_PACK, *(f"{JETSTREAM}.STREAM.INFO.{stream}" for stream in (PACKS, BLOBS)))

# Each request to the judge needs one of these, and each role has some. It is part of the subject.
type Permission = Literal["ask", "work", "direct"]


# One judge at a time holds each partition: the lab's and the sweeps' chains, or some episodes'.
LAB_PARTITION = "lab"
_EPISODE_PARTITIONS = tuple(map(str, range(16)))
PARTITIONS = (LAB_PARTITION, *_EPISODE_PARTITIONS)


def partition_of(episode_id: str) -> str:
    return _EPISODE_PARTITIONS[crc32(episode_id.encode()) % len(_EPISODE_PARTITIONS)]


def judge_subject(permission: Permission | Literal["*"], partition: str) -> str:
    return f"{JUDGE}.{permission}.{partition}"


def chain_subject(chain: str) -> str:
    return f"{SUBJECTS[EVENTS]}.{chain}"


def inbox_prefix(user: str) -> str:
    """Each role has its own, so that none can overhear the replies to another."""
    return f"_INBOX_{user}"
