"""Finds the payloads of a log that hold some text, for the secret check and for `redact`."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from scoreledger.ledger import call_bodies
from scoreledger.ledger import events as ev
from scoreledger.ledger.blob_references import HIDDEN_FIELDS, SNAPSHOT_FIELDS
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.traces import Expander, unpack, unpacked_lines
from scoreledger.ledger.trees.file_names import decode_name, encode_name
from scoreledger.ledger.trees.manifest import Entry, read_page, read_root
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.traces.files import is_record_file

# What a payload is, by the field of an event that names it.
_DESCRIPTIONS = {
    "content_ref": "a submission",
    "artifact_ref": "a submission",
    "notes_ref": "a scorer's notes",
    "detail_ref": "an agent's last output",
    "agent_ref": "an agent's settings and scripts",
    "entries_ref": "a part of a trace",
    "request_ref": "a request to a model",
    "reply_ref": "a model's reply",
}
# A record is what an agent printed or logged, as against its work and the task's files.
_RECORD_FIELDS = ("detail_ref", "text_ref", "request_ref")
_WITHOUT_TEXT = (ev.Submission, ev.Verdict, ev.Clock, ev.UsageReported, ev.Trace)
_BODY = "body"
_ASKED_FOR = b""  # stands for the text in submissions that were named by number
# To begin a search costs more than a short text does, so those are first searched together.
_SHORT_BYTES = 4096
_SHORT_AT_ONCE = 1000

type _Hits = dict[tuple[bytes, str], str]  # by a text and the ref of a payload that holds it
# What an event has in it: the bytes, a field and its ref (or _BODY and a place), and the episode.
type _Carried = tuple[bytes, str, str, str]


@dataclass
class Matches:
    """Where a text was found."""

    payloads: dict[str, str] = field(default_factory=dict)  # by ref: what it is, for people
    episodes: set[str] = field(default_factory=set)  # all that name any of those
    in_bodies: list[str] = field(default_factory=list)  # events, whose signed bodies must stay

    @classmethod
    def union(cls, parts: Iterable["Matches"]) -> "Matches":
        whole = cls()
        for part in parts:
            whole.payloads |= part.payloads
            whole.episodes |= part.episodes
            whole.in_bodies += part.in_bodies
        return cls(whole.payloads, whole.episodes, list(dict.fromkeys(whole.in_bodies)))

    def unfinished_episodes(self, state: LabState) -> list[str]:
        """Those that may yet resume from the payloads, which therefore cannot be redacted."""
        return sorted(self.episodes.intersection(state.resumable()))


class Finder(Protocol):
    max_length: int  # of a text that it finds; 0 if it looks for none

    def find(self, data: bytes, *, is_record: bool = False) -> Collection[bytes]: ...

    def may_find(self, lines: bytes) -> bool:
        """False only if `find` gives nothing for any of the texts that were joined in `lines`."""


class TextFinder:
    """Finds each text as it is, as JSON writes it, and as a list of files does."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.forms = {
            form
            for text in texts
            for form in (
                os.fsencode(text),
                msgspec.json.encode(text.encode(errors="replace").decode())[1:-1],
                encode_name(text).encode(),
            )
        }
        self.max_length = max(map(len, self.forms), default=0)

    def find(self, data: bytes, *, is_record: bool = False) -> list[bytes]:
        return [form for form in self.forms if form in data]

    def may_find(self, lines: bytes) -> bool:
        return bool(self.find(lines))


class PayloadSearch:
    """Looks for texts, or for the content of some submissions, in a lab or a bundle.

    Give `note` each event of a replay, and then call `finish`. Equal content is stored once, so it
    cannot be removed from one episode alone.
    """

    def __init__(
        self,
        finder: Finder,
        *,
        episodes: Collection[str] | None = None,
        trees: Collection[str] | None = None,
        by_number: bool = True,
    ) -> None:
        """`trees` are the fields whose folders are read, such as `session_tree`. None is all.

        `add_submission` needs `by_number`, which takes memory for every submission.
        """
        self._finder = finder
        self._episodes = None if episodes is None else set(episodes)
        self._trees = trees
        self._by_number = by_number
        self._found: defaultdict[bytes, Matches] = defaultdict(Matches)
        self._asked_for: dict[str, str] = {}  # by ref: what it is
        # From the events:
        self._episodes_naming: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._snapshot_trees = defaultdict[tuple[str, int], list[tuple[str, str]]](list)
        self._episodes_carrying: defaultdict[str, set[str]] = defaultdict(set)  # by ref
        self._submissions: dict[tuple[str, int], str] = {}  # refs, by episode and number
        self._submissions_by_notes: defaultdict[str, set[str | None]] = defaultdict(set)
        self._traces: defaultdict[str, list[list[ev.Trace]]] = defaultdict(list)  # for each try
        self._short: list[_Carried] = []  # yet to be searched
        self._in_carried: list[tuple[bytes, str, str, str]] = []  # a text, field, ref and episode
        # What has been searched, since snapshots share most of their pages and pieces:
        self._in_traces: defaultdict[str, set[bytes]] = defaultdict(set)
        self._in_pages: dict[tuple[str, bool], _Hits] = {}
        self._in_pieces: dict[tuple[str, str, bool], list[tuple[bytes, str]]] = {}

    def note(self, record: Record, event: ev.Event, state: LabState) -> None:
        body = event.body
        if isinstance(body, ev.EpisodeStarted):
            return  # it repeats its plan
        episode_id = (
            body.spec.id if isinstance(body, ev.SweepEpisode) else event.chain.split(".")[-1]
        )
        is_chosen = self._episodes is None or episode_id in self._episodes
        if not is_chosen and episode_id in state.episodes:
            return  # another episode's; the lab's and the sweeps' own events are always searched
        if not isinstance(body, _WITHOUT_TEXT):
            self._add((record.body_bytes, _BODY, event.place, episode_id))
        is_held = state.held is None or episode_id in state.held  # or a bundle has only its plan
        for name, ref in ev.named_payloads(body) if is_held else ():
            if (content := event.payloads.get(ref)) is not None:
                for part in _parts_of(name, content):
                    self._add((part, name, ref, episode_id))
            elif name in SNAPSHOT_FIELDS:
                self._snapshot_trees[episode_id, event.index].append((name, ref))
            else:
                self._episodes_naming[name, ref].add(episode_id)
        if isinstance(body, ev.Trace):
            if body.first == 0:
                self._traces[episode_id].append([])
            self._traces[episode_id][-1].append(body)
        elif isinstance(body, ev.SnapshotsDropped):
            for index in body.indexes:
                self._snapshot_trees.pop((episode_id, index), None)
        elif self._by_number:
            self._note_submissions(episode_id, event)

    def _note_submissions(self, episode_id: str, event: ev.Event) -> None:
        for ref in event.payloads:
            self._episodes_carrying[ref].add(episode_id)
        if isinstance(body := event.body, ev.Submission):
            self._submissions[episode_id, body.n] = body.content_ref
        elif isinstance(body, ev.Verdict | ev.RegradeVerdict):
            scored = self._submissions.get((episode_id, body.n))
            self._submissions_by_notes[body.notes_ref].add(scored)
        elif isinstance(body, ev.EpisodeGraded | ev.RegradeGraded):
            n = -1 if body.submission is None else body.submission
            self._submissions_by_notes[body.notes_ref].add(self._submissions.get((episode_id, n)))

    def add_submission(self, episode_id: str, n: int) -> bool:
        """False if the episode made none of that number."""
        if ref := self._submissions.get((episode_id, n)):
            self._asked_for[ref] = _DESCRIPTIONS["content_ref"]
        return ref is not None

    async def finish(self, replay: Replay) -> dict[bytes, Matches]:
        """By each text that was found."""
        self._search_short()
        for text, name, ref, episode_id in self._in_carried:
            if ref not in replay.state.redacted:
                self._found[text].payloads[ref] = _DESCRIPTIONS.get(name, "a message")
                self._found[text].episodes.add(episode_id)
        # Notes may quote a submission, unless other submissions got the very same notes.
        for notes, submissions in self._submissions_by_notes.items():
            if submissions <= self._asked_for.keys():
                self._asked_for[notes] = _DESCRIPTIONS["notes_ref"]
        for ref, what in self._asked_for.items():
            if ref in self._episodes_carrying and ref not in replay.state.redacted:
                self._found[_ASKED_FOR].payloads[ref] = what
                self._found[_ASKED_FOR].episodes |= self._episodes_carrying[ref]
        for tries in self._traces.values() if self._finder.max_length else ():
            for batches in tries:
                await self._search_trace(replay.blobs, batches)
        for (episode_id, _), trees in self._snapshot_trees.items():
            for tree in trees:
                self._episodes_naming[tree].add(episode_id)
        for (name, ref), episodes in self._episodes_naming.items():
            is_tree = name.endswith("_tree")
            is_skipped = is_tree and self._trees is not None and name not in self._trees
            if is_skipped or ref in replay.state.redacted:
                continue
            if name == "hidden_tree" and await replay.withholds(ref):
                continue
            payloads = replay.hidden if name in HIDDEN_FIELDS else replay.blobs
            if is_tree:
                hits = await self._in_tree(payloads, ref, is_session=name == "session_tree")
            else:
                hits = await self._in_blob(payloads, name, ref)
            for (text, held_by), what in hits.items():
                self._found[text].payloads[held_by] = what
                self._found[text].episodes |= episodes
        return dict(self._found)

    def _add(self, carried: _Carried) -> None:
        if len(carried[0]) > _SHORT_BYTES:
            self._search(*carried)
            return
        self._short.append(carried)
        if len(self._short) == _SHORT_AT_ONCE:
            self._search_short()

    def _search_short(self) -> None:
        short, self._short = self._short, []
        if self._finder.may_find(b"\n".join(dict.fromkeys([one[0] for one in short]))):
            for carried in short:
                self._search(*carried)

    def _search(self, data: bytes, name: str, where: str, episode_id: str) -> None:
        for text in self._finder.find(data, is_record=name in _RECORD_FIELDS):
            if name == _BODY:
                self._found[text].in_bodies.append(where)
            else:
                self._in_carried.append((text, name, where, episode_id))

    async def _search_trace(self, payloads: PayloadReader, batches: list[ev.Trace]) -> None:
        """An entry that starts as an earlier one stores only the rest, which may cut a text."""
        kept = [batch for batch in batches if batch.entries_ref not in payloads.redacted]
        has_parts = False
        for batch in kept:
            lines = unpacked_lines(await payloads.get(batch.entries_ref))
            self._in_traces[batch.entries_ref].update(self._finder.find(lines, is_record=True))
            has_parts |= b'"$prefix"' in lines
        expander = Expander()
        for batch in kept if has_parts else ():
            for n, entry in enumerate(unpack(await payloads.get(batch.entries_ref)), batch.first):
                whole = expander.rewrite(n, entry)
                if b'"$prefix"' in msgspec.json.encode(entry):
                    found = self._finder.find(msgspec.json.encode(whole), is_record=True)
                    self._in_traces[batch.entries_ref].update(found)

    async def _in_blob(self, payloads: PayloadReader, name: str, ref: str) -> _Hits:
        find = self._finder.find
        if ref in self._asked_for:
            return {(_ASKED_FOR, ref): self._asked_for[ref]}
        if name == "entries_ref":
            texts: Iterable[bytes] = self._in_traces[ref]
        elif name in ev.ALWAYS_INLINE or not self._finder.max_length:
            texts = ()
        elif name == "agent_ref":
            content = await payloads.get_submission(ref)
            texts = [*find(content, is_record=True)]
            texts += [text for script in _scripts_in(content) for text in find(script)]
        else:
            parts = _parts_of(name, await payloads.get_submission(ref))
            is_record = name in _RECORD_FIELDS
            texts = [text for part in parts for text in find(part, is_record=is_record)]
        return {(text, ref): _DESCRIPTIONS.get(name, "a message") for text in texts}

    async def _in_tree(self, payloads: PayloadReader, tree: str, *, is_session: bool) -> _Hits:
        hits: _Hits = {}
        for page in await read_root(tree, payloads.get):
            if (page, is_session) not in self._in_pages and page not in payloads.redacted:
                self._in_pages[page, is_session] = found = {}
                entries = await read_page(page, payloads.get)
                names = "\n".join(f"{entry.path} {entry.target}" for entry in entries)
                for text in self._finder.find(names.encode()):
                    found[text, page] = "a file's name, and with it all snapshots that list it"
                for entry in entries:
                    path = decode_name(entry.path)
                    is_record = is_session and is_record_file(path)
                    for hit in await self._in_file(payloads, entry, is_record=is_record):
                        found[hit] = f"the file {path}"
            hits |= self._in_pages.get((page, is_session), {})
        return hits

    async def _in_file(
        self, payloads: PayloadReader, entry: Entry, *, is_record: bool
    ) -> list[tuple[bytes, str]]:
        """Each text, with the pieces that hold it. One that spans two pieces is in both."""
        hits = [(_ASKED_FOR, piece) for piece in entry.pieces if piece in self._asked_for]
        overlap, read = self._finder.max_length, {"": b""}

        async def content_of(piece: str) -> bytes:
            if piece not in read:
                read[piece] = b"" if piece in payloads.redacted else await payloads.get(piece)
            return read[piece]

        def find(data: bytes) -> set[bytes]:
            return set(self._finder.find(data, is_record=is_record))

        for before, piece in zip(
            ("", *entry.pieces), entry.pieces if overlap else (), strict=False
        ):
            if (key := (before, piece, is_record)) not in self._in_pieces:
                tail, content = (await content_of(before))[-overlap:], await content_of(piece)
                read = {piece: content}
                own = find(content)
                across = find(tail + content[:overlap]) - own - find(tail) if tail else set()
                self._in_pieces[key] = [(text, piece) for text in own | across]
                self._in_pieces[key] += [(text, before) for text in across]
            hits += self._in_pieces[key]
        return [(text, piece) for text, piece in hits if piece not in payloads.redacted]


def _parts_of(name: str, content: bytes) -> list[bytes]:
    """A later request that copies a text shows it no more once this one is redacted."""
    if name == "request_ref":
        return [call_bodies.Patch.unpack(None, content).added]
    if name == "reply_ref":
        reply = call_bodies.unpack_reply(content)
        return [reply, *call_bodies.streamed_texts(reply)]
    return [content]


def _scripts_in(agent_record: bytes) -> list[bytes]:
    """The record holds them in base64. One that is malformed has only its own bytes to search."""
    try:
        files = msgspec.json.decode(agent_record, type=AgentRecord).files
    except (ValueError, RecursionError):
        return []
    return [file.script for file in files if file.script]
