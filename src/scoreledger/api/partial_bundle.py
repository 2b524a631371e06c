"""Writes a bundle of some sweeps or episodes. Of the log, it reads only the chains that it shows.

1. The stored tables give the Merkle tree and the heads of all chains.
2. One pass over the chains writes their lines to a temporary file, and folds them.
3. The blobs are copied. They decide which redactions are shown, so the lines follow them.
4. The draft is read back as any reader would read it, which checks every proof.
"""

import tempfile
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from scoreledger.errors import InputError, VerificationError
from scoreledger.lab.export import BundleOptions, Draft, PayloadFilter
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source, replay_lab
from scoreledger.lab.services import connect_to
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle.contents import Disclosure, required_episodes
from scoreledger.ledger.bundle.excerpt_proofs import ExcerptProver, LoggedCheckpoints
from scoreledger.ledger.bundle.writer import BundleWriter
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record, can_be_withheld, parse_record
from scoreledger.ledger.replay_state import Replay, Visit
from scoreledger.ledger.store.connection import NatsConnection, Retries
from scoreledger.ledger.store.jetstream import last_sequence
from scoreledger.ledger.store.log import message_place, pull_lines, read_chain
from scoreledger.ledger.verifier import LedgerVerifier

_MOST_FILTERS = 100  # the server compares each with every other


@dataclass(frozen=True)
class Selection:
    """What the user asked to export."""

    sweeps: Collection[str] = ()
    episodes: Collection[str] = ()
    registration: str | None = None  # a sweep, of which it takes only the plan

    @property
    def is_whole(self) -> bool:
        return not (self.sweeps or self.episodes or self.registration)

    def held(self, state: LabState) -> set[str]:
        """The episodes of a partial bundle."""
        has_sweeps = all(id_ in state.sweeps for id_ in self.sweeps)
        if not (has_sweeps and all(id_ in state.specs for id_ in self.episodes)):
            raise InputError("that is newer than the lab's checkpoint: export it again")
        return required_episodes(state, self.sweeps, self.episodes)


async def events_covered(folder: LabFolder, lab: Replay) -> int:
    """How much of the log a partial bundle would be of, with the event that logs its checkpoint."""
    async with connect_to(folder, "auditor") as connection:
        end = (await _read_checkpoints(connection, lab)).end
    return end.checkpoint.size + (not end.checkpoint.heads_root) if end else 0


@asynccontextmanager
async def draft_part(
    folder: LabFolder,
    path: Path,
    selection: Selection,
    options: BundleOptions,
    visit: Visit = lambda *_: None,
) -> AsyncIterator[Draft]:
    """`visit` gets each record of the draft."""
    with BundleWriter(path, backup=False) as writer:
        has_withheld = await _write(folder, writer, selection, options)
    async with Source(path).replay(visit, signatures="unhashed") as replay:
        yield Draft(replay, has_withheld)


async def _write(
    folder: LabFolder, writer: BundleWriter, selection: Selection, options: BundleOptions
) -> bool:
    from scoreledger.projections.tables.log_leaves import stored_leaves

    async with replay_lab(folder) as lab, connect_to(folder, "auditor") as connection:
        checkpoints = await _read_checkpoints(connection, lab)
        if checkpoints.end is None:
            raise InputError(
                "a partial bundle ends at a logged checkpoint, and there is none: "
                "export it again where the lab's key is, or export the whole lab"
            )
        async with stored_leaves(folder) as leaves:
            prover = ExcerptProver(checkpoints, leaves)
        state, held = lab.state, None
        with tempfile.TemporaryFile() as file:
            # Plans that are newer than the checkpoint may call for more, so it may take two passes.
            while held != (held := selection.held(state)):
                payloads = PayloadFilter(lab.state.redacted, with_hidden=options.with_hidden)
                lines = _Lines(file, Disclosure(lab.state, held, selection.registration), payloads)
                await _read_chains(connection, held, prover.lengths(held), lines)
                state = lines.state
            walked = await payloads.copy_blobs(replace(lab, state=state), writer)
            for line in lines.disclosed(walked.redacted | payloads.references.absent):
                writer.add_line(line)
            writer.end_lines()
    excerpt = prover.excerpt(selection.sweeps, held, selection.registration)
    writer.finish(checkpoints.end, excerpt, options.projections)
    return bool(walked.withheld)


class _Lines:
    """The bundle's lines in a file, until it is known which bodies other than plans it shows."""

    def __init__(self, file: IO[bytes], disclosure: Disclosure, payloads: PayloadFilter) -> None:
        file.seek(0)
        file.truncate()
        self.state = LabState(held=disclosure.episodes)
        self._file = file
        self._disclosure = disclosure
        self._payloads = payloads
        self._is_undecided = bytearray()  # for each line

    def add(self, record: Record) -> None:
        is_plan = record.envelope.type == ev.SweepEpisode.TYPE
        if is_plan and not self._disclosure.shows_plan(record):
            self.state.count_withheld_plan(record.envelope.chain)
            record = record.withheld()
        else:
            self.state.apply(event := record.event())
            record, _ = self._payloads.apply(record, event, self.state)
        self._file.write(record.line())
        self._is_undecided.append(not is_plan and can_be_withheld(record.envelope))

    def disclosed(self, met: Set[str]) -> Iterator[bytes]:
        self._file.seek(0)
        for line, is_undecided in zip(self._file, self._is_undecided, strict=True):
            record = parse_record(line) if is_undecided else None
            if record and not self._disclosure.shows(record.event(), self.state, met):
                yield record.withheld().line()
            else:
                yield line


async def _read_checkpoints(connection: NatsConnection, lab: Replay) -> LoggedCheckpoints:
    events, verifier = list[ev.Event](), LedgerVerifier(lab.keys[-1])
    await read_chain(connection, verifier, ev.LAB_CHAIN, lambda one, _: events.append(one.event()))
    return LoggedCheckpoints(events, lab.anchor)


async def _read_chains(
    connection: NatsConnection, held: Collection[str], lengths: Mapping[str, int], lines: _Lines
) -> None:
    """In the log's order, each up to its length. The draft's check covers their last signatures."""
    chains = [ev.LAB_CHAIN, ev.sweep_chain("*"), *map(ev.episode_chain, held)]
    wanted = chains if len(chains) <= _MOST_FILTERS else ">"
    verifier, left = LedgerVerifier(None), sum(lengths.values())
    reached, last = 0, await last_sequence(connection) or 0
    async for _ in Retries("read the log"):
        async for batch in pull_lines(connection, wanted, reached, last):
            with verifier.naming_damage():
                for message in batch:
                    where = message_place(reached := message.number)
                    for line in message.lines:
                        envelope = (record := verifier.add(line, where)).envelope
                        if envelope.index < lengths.get(envelope.chain, 0):
                            lines.add(record)
                            left -= 1
            if not left:
                return
        if not connection.is_shared:  # or else a replica may only lag
            raise VerificationError("the store has lost events: `scoreledger verify` names them")
