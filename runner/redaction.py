"""Finds the payloads that a redaction is to remove."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.inventory import HIDDEN_FIELDS
from scoreledger.ledger.records import Record
from scoreledger.ledger.repeats import Expander
from scoreledger.ledger.replayed import Payloads, Replay
from scoreledger.ledger.traces import unpack
from scoreledger.ledger.trees.manifest import (
    Entry,
    decode_name,
    encode_name,
    read_page,
    read_root,
)
from scoreledger.runner.agent.description import AgentRecord


@dataclass
class Found:
    what: dict[str, str] = field(default_factory=dict)  # by ref: what it is, for people
    episodes: set[str] = field(default_factory=set)  # all that hold any of it
    in_bodies: list[str] = field(default_factory=list)  # places where it must stay


class Search:
    """Looks for texts, or for the content of some submissions, in the whole lab.

    Equal content is stored once, so it cannot be removed from one episode alone.
    """

    def __init__(self, texts: list[str]) -> None:
        self._forms = [form for text in texts for form in _forms(text)]
        self._margin = max(map(len, self._forms), default=0)
        self._holders: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._inline: set[str] = set()
        self._wanted: dict[str, str] = {}
        self._submissions: dict[tuple[str, int], str] = {}
        self._noted: defaultdict[str, set[str | None]] = defaultdict(set)  # submissions, by notes
        self._asked_for: set[str] = set()
        self._pages: dict[str, dict[str, str]] = {}
        self._traces: defaultdict[str, list[list[ev.Trace]]] = defaultdict(list)  # for each try
        self._found = Found()

    def note(self, record: Record, event: ev.Event, _: LabState) -> None:
        body = event.body
        if isinstance(body, ev.EpisodeStarted):
            return  # it repeats its plan
        episode_id = (
            body.spec.id if isinstance(body, ev.SweepEpisode) else event.chain.split(".")[-1]
        )
        if self._holds(record.body_bytes):
            self._found.in_bodies.append(event.place)
        for name, ref in ev.named_payloads(body):
            self._holders[name, ref].add(episode_id)
            if (content := event.payloads.get(ref)) is not None:
                self._inline.add(ref)
                if self._holds(content):
                    self._wanted[ref] = _NAMES.get(name, "a message")
        if isinstance(body, ev.Trace):
            if body.first == 0:
                self._traces[episode_id].append([])
            self._traces[episode_id][-1].append(body)
        elif isinstance(body, ev.Submission):
            self._submissions[episode_id, body.n] = body.content_ref
        elif isinstance(body, ev.Verdict | ev.RegradeVerdict):
            self._noted[body.notes_ref].add(self._submissions.get((episode_id, body.n)))
        elif isinstance(body, ev.EpisodeGraded | ev.RegradeGraded):
            n = -1 if body.submission is None else body.submission
            self._noted[body.notes_ref].add(self._submissions.get((episode_id, n)))

    def add_submission(self, episode_id: str, n: int) -> bool:
        """False if the episode made none of that number."""
        if ref := self._submissions.get((episode_id, n)):
            self._wanted[ref] = _NAMES["content_ref"]
            self._asked_for.add(ref)
        return ref is not None

    async def finish(self, replay: Replay) -> Found:
        # Notes may quote a submission, unless others got the very same.
        for ref, submissions in self._noted.items():
            if submissions <= self._asked_for:
                self._wanted[ref] = _NAMES["notes_ref"]
        for batches in chain.from_iterable(self._traces.values()) if self._forms else ():
            await self._search_trace(replay.blobs, batches)
        for (name, ref), episodes in self._holders.items():
            if ref in replay.state.redacted or (
                name == "hidden_tree" and await replay.withholds(ref)
            ):
                continue
            payloads = replay.hidden if name in HIDDEN_FIELDS else replay.blobs
            if name.endswith("_tree"):
                hits = await self._in_tree(payloads, ref)
            else:
                hits = await self._in_blob(payloads, name, ref)
            if hits:
                self._found.what |= hits
                self._found.episodes |= episodes
        return self._found

    async def _search_trace(self, payloads: Payloads, batches: list[ev.Trace]) -> None:
        """A text may be written in two parts, where an entry shares its start with an earlier."""
        expander = Expander()
        for batch in batches:
            if batch.entries_ref not in payloads.redacted:
                for n, entry in enumerate(
                    unpack(await payloads.get(batch.entries_ref)), batch.first
                ):
                    if self._holds(msgspec.json.encode(expander.rewrite(n, entry))):
                        self._wanted[batch.entries_ref] = "a part of a trace"

    async def _in_blob(self, payloads: Payloads, name: str, ref: str) -> dict[str, str]:
        if ref in self._wanted:
            return {ref: self._wanted[ref]}
        if ref in self._inline or name in (*ev.ALWAYS_INLINE, "entries_ref") or not self._forms:
            return {}
        parts = [await payloads.get_submission(ref)]
        if name == "agent_ref":  # its scripts are in base64
            record = msgspec.json.decode(parts[0], type=AgentRecord)
            parts += [file.script or b"" for file in record.files]
        return {ref: _NAMES[name]} if any(map(self._holds, parts)) else {}

    async def _in_tree(self, payloads: Payloads, tree: str) -> dict[str, str]:
        hits: dict[str, str] = {}
        for page in await read_root(tree, payloads.get):
            if page not in self._pages and page not in payloads.redacted:
                self._pages[page] = found = {}
                for entry in await read_page(page, payloads.get):
                    if self._holds(f"{entry.path} {entry.target}".encode()):
                        found[page] = "a file's name, and with it all snapshots that list it"
                    for piece in await self._in_file(payloads, entry):
                        found[piece] = f"the file {decode_name(entry.path)}"
            hits |= self._pages.get(page, {})
        return hits

    async def _in_file(self, payloads: Payloads, entry: Entry) -> list[str]:
        """The pieces that hold the text, or a part of it."""
        hits, before, tail = [piece for piece in entry.pieces if piece in self._wanted], "", b""
        for piece in entry.pieces if self._forms else ():
            content = b"" if piece in payloads.redacted else await payloads.get(piece)
            if self._holds(content):
                hits.append(piece)
            if self._straddles(tail, content):
                hits += [before, piece]
            before, tail = piece, content[-self._margin :]
        return [piece for piece in hits if piece not in payloads.redacted]

    def _straddles(self, left: bytes, right: bytes) -> bool:
        return any(form in left[1 - len(form) :] + right[: len(form) - 1] for form in self._forms)

    def _holds(self, data: bytes) -> bool:
        return any(form in data for form in self._forms)


_NAMES = {
    "content_ref": "a submission",
    "artifact_ref": "a submission",
    "notes_ref": "a scorer's notes",
    "detail_ref": "an agent's last output",
    "agent_ref": "an agent's settings and scripts",
}


def _forms(text: str) -> list[bytes]:
    """As it is, as JSON writes it, and as a list of files does."""
    in_json = msgspec.json.encode(text.encode(errors="replace").decode())[1:-1]
    return list({os.fsencode(text), in_json, encode_name(text).encode()})
