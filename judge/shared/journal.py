"""What a judge tells its operator: one JSON object a line, on stderr."""

import json
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from scoreledger.ledger.errors import ScoreledgerError
from scoreledger.ledger.store.append import ConflictError


def note(event: str, error: BaseException | None = None, /, **facts: object) -> None:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    line: dict[str, object] = {"time": now, "level": "error" if error else "info", "event": event}
    if isinstance(error, ConflictError):
        facts["error"] = f"another judge wrote to {error}"
    elif isinstance(error, ScoreledgerError | OSError):
        facts["error"] = str(error)
    elif error:
        facts |= {"error": repr(error), "trace": traceback.format_tb(error.__traceback__)}
    with suppress(OSError):
        print(json.dumps(line | facts), file=sys.stderr, flush=True)
