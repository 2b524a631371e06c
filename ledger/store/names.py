"""The names of streams and subjects."""

EVENTS = "SCORELEDGER_EVENTS"
BLOBS = "SCORELEDGER_BLOBS"
HIDDEN = "SCORELEDGER_HIDDEN"
BLOB_STREAMS = (BLOBS, HIDDEN)

SUBJECTS = {EVENTS: "scoreledger.log", BLOBS: "scoreledger.blob", HIDDEN: "scoreledger.hidden"}
JUDGE = "scoreledger.judge"


def chain_subject(chain: str) -> str:
    return f"{SUBJECTS[EVENTS]}.{chain}"


def inbox_prefix(user: str) -> str:
    """Each role has its own, so that none can overhear the replies to another."""
    return f"_INBOX_{user}"
