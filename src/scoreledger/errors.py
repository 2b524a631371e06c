"""Errors that a user can act on. Each message names the cause and, where there is one, the fix."""

import errno
from collections.abc import Iterable

AFTER_FREEING_SPACE = (
    "if its disk is full, free some space, as `scoreledger gc` can, and run `scoreledger resume`; "
    "nothing that was acknowledged is lost"
)


class ScoreledgerError(Exception):
    """The base of every error that scoreledger raises on purpose."""


class InputError(ScoreledgerError, ValueError):
    """An argument or a file that the user supplied is wrong."""


class RedactedError(InputError):
    """What was asked for has been redacted."""


class VerificationError(ScoreledgerError):
    """The log, a blob or a checkpoint is not what was signed."""


class StoreError(ScoreledgerError):
    """The lab cannot be reached, or cannot store anything more."""


class UpgradeNeededError(ScoreledgerError):
    """The log was written by a later release."""


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else otherwise


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def system_error(error: OSError) -> StoreError:
    place = f" at {error.filename}" if error.filename else ""
    cause = error.strerror or error
    if is_disk_full(error):
        return StoreError(f"cannot write to the lab{place} ({cause}): {AFTER_FREEING_SPACE}")
    fix = "raise `ulimit -n` or lower --concurrent" if error.errno == errno.EMFILE else "fix that"
    return StoreError(
        f"the system refused{place} ({cause}): {fix} and run the command again; "
        "nothing that was acknowledged is lost"
    )
