"""Checks receipts and registration files offline, against the parties that the reader trusts.

`verify` and `audit` count only the parties that you name. If you name any, they exit with 3 unless
the log has a registered sweep, and both of these hold for each:

- One of your parties signed its whole plan before any try started.
- One of them signed the end of every episode. If you name witnesses, it must be a witness.

A registration file needs only the first. The "largest gap" is the most episodes that ended between
two of a party's receipts, or after its last. A witness's key must be Ed25519: ML-DSA cosignatures
are logged, but cannot be checked.

If you copy a registered lab and run both, a witness signs only the history that reaches it first.
It also refuses a lab that you restore from a backup older than its last receipt. If a leaderboard's
rules name witnesses, export the whole lab.
"""

import math
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from scoreledger.errors import InputError, VerificationError
from scoreledger.files import read_text, user_path
from scoreledger.lab.reader import Source
from scoreledger.lab.verify import verified
from scoreledger.ledger.checkpoints import Note, NoteKey
from scoreledger.ledger.cosignatures import cosigned_at, parse_witness_key
from scoreledger.ledger.events import episode_chain, sweep_chain
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.receipts import LoggedReceipt, ReceiptIndex
from scoreledger.ledger.replay_state import Replay
from scoreledger.runner.concurrency import run_blocking

if TYPE_CHECKING:
    from scoreledger.ledger.timestamps import TimestampRoots


class TrustedSignature(NamedTuple):
    party: str
    is_witness: bool
    time: float  # by the party's clock
    receipt: LoggedReceipt


class TrustedParties:
    """The timestamp authorities and witnesses whose word the reader takes."""

    def __init__(
        self, roots: "TimestampRoots | None" = None, witnesses: Sequence[NoteKey] = ()
    ) -> None:
        self.witnesses = witnesses
        self._roots = roots
        self._checked: dict[LoggedReceipt, list[TrustedSignature]] = {}

    @classmethod
    def load(
        cls, timestamp_roots: Sequence[str | Path], witness_keys: Sequence[str]
    ) -> "TrustedParties":
        """Roots are PEM files. A key is a verifier key, or a file with one on each line."""
        witnesses = [key for given in witness_keys for key in _read_witness_keys(given)]
        return cls(_read_roots(timestamp_roots) if timestamp_roots else None, witnesses)

    def __bool__(self) -> bool:
        return bool(self._roots or self.witnesses)

    def signatures_on(self, receipt: LoggedReceipt) -> list[TrustedSignature]:
        """A signature that fails is ignored, since the lab logs whatever a party answers."""
        if receipt not in self._checked:
            self._checked[receipt] = list(self._check(receipt))
        return self._checked[receipt]

    def _check(self, receipt: LoggedReceipt) -> Iterator[TrustedSignature]:
        checkpoint = receipt.note.checkpoint
        for response in receipt.body.timestamps:
            if stamp := self._roots and self._roots.stamped(checkpoint, response):
                yield TrustedSignature(stamp[0], False, stamp[1], receipt)
        for witness in self.witnesses:
            if (time := cosigned_at(checkpoint, receipt.body.cosignatures, witness)) is not None:
                yield TrustedSignature(witness.name, True, time, receipt)


def _read_roots(paths: Iterable[str | Path]) -> "TimestampRoots":
    from scoreledger.ledger.timestamps import TimestampRoots, parse_roots

    roots = []
    for path in map(user_path, paths):
        text = read_text(path, errors="replace")
        try:
            roots += parse_roots(text)
        except ValueError as error:
            raise InputError(
                f"{path} holds no certificate: give the timestamp authority's root as PEM, "
                "which begins with -----BEGIN CERTIFICATE-----"
            ) from error
    return TimestampRoots(roots)


def _read_witness_keys(given: str) -> list[NoteKey]:
    is_file = os.path.isfile(path := user_path(given))
    text = read_text(path, errors="replace") if is_file else given
    try:
        return [parse_witness_key(word) for word in text.split() or [""]]
    except ValueError as error:
        what = f"{given} holds no" if is_file else f"{given[:40]!r} is no file, and no"
        raise InputError(
            f"{what} witness's key, since {error}: give the verifier key that the witness publishes"
        ) from error


@dataclass(frozen=True)
class SweepReceipts:
    """What trusted parties vouch for, of one sweep. Other receipts count only in `has_receipts`."""

    has_receipts: bool  # whether any covers its plan
    registered_at: float | None  # the Unix time of the earliest that covers its whole plan
    registered_by: tuple[str, ...]  # the parties to that one, and to others before any start
    started_before: tuple[str, ...]  # episodes with a try that is not proved to follow such a one
    sealed_by: tuple[str, ...]  # the parties whose receipt covers the end of every episode
    sealed_by_witnesses: tuple[str, ...]
    largest_gap: int  # the most episodes that ended between two receipts, or after the last
    largest_gaps: tuple[tuple[str, int], ...] = ()  # the same, by each party's receipts alone


def sweep_receipts(replay: Replay, sweep_id: str, trusted: TrustedParties) -> SweepReceipts:
    """`replay` is that of `verified`."""
    sweep = replay.state.sweeps[sweep_id]
    covering = _covering_plan(replay, sweep_id)
    signed = [one for receipt in covering for one in trusted.signatures_on(receipt)]

    first = min((one.receipt.chain_index for one in signed), default=math.inf)
    follows = {id_: _receipt_before(replay, id_) for id_ in sweep.specs}
    before_all = max(first, min(follows.values(), default=math.inf))

    ends = [_size_covering_end(replay, sweep, id_) for id_ in sweep.specs]
    finished = [size for size in ends if size is not None]
    is_over = len(finished) == sweep.plan.episodes
    last_end = max(finished, default=0) if is_over else math.inf
    final = [one for one in signed if one.receipt.size >= last_end]
    return SweepReceipts(
        has_receipts=bool(covering),
        registered_at=min((one.time for one in signed), default=None),
        registered_by=_names(one for one in signed if one.receipt.chain_index <= before_all),
        started_before=tuple(id_ for id_, index in follows.items() if index < first),
        sealed_by=_names(final),
        sealed_by_witnesses=_names(one for one in final if one.is_witness),
        largest_gap=_largest_gap(finished, signed),
        largest_gaps=tuple(
            (name, _largest_gap(finished, (one for one in signed if one.party == name)))
            for name in _names(signed)
        ),
    )


def _index(replay: Replay) -> ReceiptIndex:
    assert replay.receipts is not None, "only `verified` proves a log's receipts"
    return replay.receipts


def _covering_plan(replay: Replay, sweep_id: str) -> list[LoggedReceipt]:
    sweep, index = replay.state.sweeps[sweep_id], _index(replay)
    if sweep.last_plan_index is None or sweep.withheld or not sweep.is_planned:
        return []
    size = index.size_covering(sweep_chain(sweep_id), sweep.last_plan_index)
    return [receipt for receipt in index.receipts if receipt.size >= size]


def _receipt_before(replay: Replay, episode_id: str) -> float:
    """The index of the latest receipt that all its tries provably follow, or -1."""
    if (episode := replay.state.episodes.get(episode_id)) is None:
        return -1  # a partial bundle does not hold it
    named = (replay.state.receipts.get(one.start.receipt or "", -1) for one in episode.tries)
    return min(named, default=math.inf)


def _size_covering_end(replay: Replay, sweep: Sweep, episode_id: str) -> float | None:
    """None where the episode has not ended."""
    episode = replay.state.episodes.get(episode_id, Episode())
    if not episode.is_settled(sweep.plan.retry):
        return None
    assert episode.current.seal_index is not None
    return _index(replay).size_covering(episode_chain(episode_id), episode.current.seal_index)


def _largest_gap(ends: Iterable[float], signed: Iterable[TrustedSignature]) -> int:
    sizes = sorted(one.receipt.size for one in signed)
    return max(Counter(bisect_left(sizes, end) for end in ends).values(), default=0)


def _names(signed: Iterable[TrustedSignature]) -> tuple[str, ...]:
    return tuple(sorted({one.party for one in signed}))


@dataclass(frozen=True)
class Registration:
    """What a registration file proves."""

    key: str  # the lab's first public key
    ledger: str
    sweep_id: str
    name: str
    episodes: int
    arms: tuple[tuple[str, str | None], ...]  # each agent with its model
    registered_at: float | None  # None where no trusted party vouches
    checkpoint: Note  # that of the earliest receipt, and a trusted one if there is any


def read_registration(path: Path, trusted: TrustedParties) -> Registration:
    async def read() -> Replay:
        async with verified(Source(path)) as found:
            return found.replay

    replay = run_blocking(read())
    if (sweep_id := replay.registration) is None:
        raise InputError(f"{path} is not a registration: give the file that `register` wrote")
    sweep = replay.state.sweeps.get(sweep_id, Sweep())
    if not (sweep.is_registered and (covering := _covering_plan(replay, sweep_id))):
        raise VerificationError(f"{path} shows no whole plan that was registered with a receipt")
    signed = (one for receipt in covering for one in trusted.signatures_on(receipt))
    earliest = min(signed, key=lambda one: one.time, default=None)
    return Registration(
        key=str(replay.keys[0]),
        ledger=replay.anchor.checkpoint.ledger,
        sweep_id=sweep_id,
        name=sweep.plan.name,
        episodes=sweep.plan.episodes,
        arms=tuple(dict.fromkeys((spec.agent, spec.model) for spec in sweep.specs.values())),
        registered_at=earliest.time if earliest else None,
        checkpoint=(earliest.receipt if earliest else covering[0]).note,
    )


def extends(replay: Replay, registration: Registration) -> bool:
    """Whether that log provably continues the registered checkpoint. So does a fork made later."""
    logged = (receipt.note.checkpoint for receipt in _index(replay).receipts)
    return str(replay.keys[0]) == registration.key and registration.checkpoint.checkpoint in logged
