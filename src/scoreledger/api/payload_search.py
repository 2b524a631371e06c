"""Finds the payloads that hold some text or a secret, for a redaction to remove."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Protocol

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.blob_references import HIDDEN_FIELDS
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.payloads import PayloadReader
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay import Replay
from scoreledger.ledger.secret_detection import CONTEXT_BYTES, find_secrets
from scoreledger.ledger.traces import Expander, unpack, unpacked_lines
from scoreledger.ledger.trees.file_names import decode_name, encode_name
from scoreledger.ledger.trees.manifest import Entry, read_page, read_root
from scoreledger.runner.agents.description import AgentRecord
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.traces.files import is_record_file

SECRET_ID_CHARS = 8
_NAMES = {
    "content_ref": "a submission",
    "artifact_ref": "a submission",
    "notes_ref": "a scorer's notes",
    "detail_ref": "an agent's last output",
    "agent_ref": "an agent's settings and scripts",
    "entries_ref": "a part of a trace",
}
_RECORD_FIELDS = ("detail_ref", "text_ref")
_WITHOUT_TEXT = (ev.Submission, ev.Verdict, ev.Clock, ev.UsageReported, ev.Trace)
_ASKED_FOR = b""  # stands for the text in submissions that were named by number

type _Hits = dict[tuple[bytes, str], str]  # by the text and a payload that holds it: what that is


@dataclass
class Matches:
    what: dict[str, str] = field(default_factory=dict)  # by ref: what it is, for people
    episodes: set[str] = field(default_factory=set)  # all that hold any of it
    in_bodies: list[str] = field(default_factory=list)  # places where it must stay

    @classmethod
    def of_all(cls, parts: Iterable["Matches"]) -> "Matches":
        whole = cls()
        for part in parts:
            whole.what |= part.what
            whole.episodes |= part.episodes
            whole.in_bodies += part.in_bodies
        return cls(whole.what, whole.episodes, list(dict.fromkeys(whole.in_bodies)))


class Finder(Protocol):
    margin: int  # no text that it finds is longer

    def find(self, data: bytes, *, is_record: bool = False) -> Collection[bytes]: ...


class TextFinder:
    """Finds each text as it is, as JSON writes it, and as a list of files does."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._forms = {
            form
            for text in texts
            for form in (
                os.fsencode(text),
                msgspec.json.encode(text.encode(errors="replace").decode())[1:-1],
                encode_name(text).encode(),
            )
        }
        self.margin = max(map(len, self._forms), default=0)

    def find(self, data: bytes, *, is_record: bool = False) -> list[bytes]:
        return [form for form in self._forms if form in data]


class SecretFinder:
    """Finds what a run would mask in a record. In work and in tasks, which are full of examples
    such as DB_PASSWORD=postgres, it finds only what is surely no placeholder."""

    margin = CONTEXT_BYTES

    def __init__(self) -> None:
        self.kinds: dict[bytes, str] = {}
        self._known = Scrubber().mask()

    def find(self, data: bytes, *, is_record: bool = False) -> Collection[bytes]:
        found = {one.value: one.kind for one in find_secrets(data) if one.is_sure or is_record}
        found |= {value: f"${name}" for value, name in self._known.values_in(data).items()}
        self.kinds |= found
        return found.keys()


def secret_id(value: bytes, replay: Replay) -> str:
    """Names a secret without showing it. It is the same in a lab and in its bundles."""
    return sha256(replay.anchor.checkpoint.origin.encode() + value).hexdigest()[:SECRET_ID_CHARS]


class PayloadSearch:
    """Looks for texts, or for the content of some submissions, in a lab or a bundle.

    Equal content is stored once, so it cannot be removed from one episode alone.
    """

    def __init__(
        self,
        finder: Finder,
        *,
        episodes: Collection[str] | None = None,
        reads_tree: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`reads_tree` chooses by the field that names a tree."""
        self._finder = finder
        self._episodes = None if episodes is None else set(episodes)
        self._reads_tree = reads_tree
        self._holders: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._inline: dict[str, Collection[bytes]] = {}
        self._submissions: dict[tuple[str, int], str] = {}
        self._noted: defaultdict[str, set[str | None]] = defaultdict(set)  # submissions, by notes
        self._asked_for: dict[str, str] = {}
        self._pages: dict[tuple[str, bool], _Hits] = {}
        self._pieces: dict[tuple[str, str, bool], list[tuple[bytes, str]]] = {}
        self._traces: defaultdict[str, list[list[ev.Trace]]] = defaultdict(list)  # for each try
        self._in_traces: defaultdict[str, set[bytes]] = defaultdict(set)
        self._found: defaultdict[bytes, Matches] = defaultdict(Matches)

    def note(self, record: Record, event: ev.Event, state: LabState) -> None:
        body = event.body
        if isinstance(body, ev.EpisodeStarted):
            return  # it repeats its plan
        episode_id = (
            body.spec.id if isinstance(body, ev.SweepEpisode) else event.chain.split(".")[-1]
        )
        is_chosen = self._episodes is None or episode_id in self._episodes
        if not is_chosen and episode_id in state.episodes:
            return
        if not isinstance(body, _WITHOUT_TEXT):
            for text in self._finder.find(record.body_bytes):
                self._found[text].in_bodies.append(event.place)
        is_held = state.held is None or episode_id in state.held  # or a bundle has only its plan
        for name, ref in ev.named_payloads(body) if is_held else ():
            self._holders[name, ref].add(episode_id)
            if ref in event.payloads and ref not in self._inline:
                is_record = name in _RECORD_FIELDS
                found = self._finder.find(event.payloads[ref], is_record=is_record)
                self._inline[ref] = tuple(found)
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
            self._asked_for[ref] = _NAMES["content_ref"]
        return ref is not None

    async def finish(self, replay: Replay) -> dict[bytes, Matches]:
        """By each text that was found."""
        # Notes may quote a submission, unless others got the very same.
        quoting = [ref for ref, of in self._noted.items() if of <= self._asked_for.keys()]
        self._asked_for |= dict.fromkeys(quoting, _NAMES["notes_ref"])
        for tries in self._traces.values() if self._finder.margin else ():
            for batches in tries:
                await self._search_trace(replay.blobs, batches)
        for (name, ref), episodes in self._holders.items():
            is_tree = name.endswith("_tree")
            if ref in replay.state.redacted or (is_tree and not self._reads_tree(name)):
                continue
            if name == "hidden_tree" and await replay.withholds(ref):
                continue
            payloads = replay.hidden if name in HIDDEN_FIELDS else replay.blobs
            if is_tree:
                hits = await self._in_tree(payloads, ref, is_session=name == "session_tree")
            else:
                hits = await self._in_blob(payloads, name, ref)
            for (text, held_by), what in hits.items():
                self._found[text].what[held_by] = what
                self._found[text].episodes |= episodes
        return dict(self._found)

    async def _search_trace(self, payloads: PayloadReader, batches: list[ev.Trace]) -> None:
        """A text may be written in two parts, where an entry shares its start with an earlier."""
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
        elif ref in self._inline or name in ev.ALWAYS_INLINE or not self._finder.margin:
            texts = self._inline.get(ref, ())
        elif name == "agent_ref":  # its scripts are in base64
            content = await payloads.get_submission(ref)
            files = msgspec.json.decode(content, type=AgentRecord).files
            texts = [*find(content, is_record=True)]
            texts += [text for file in files for text in find(file.script or b"")]
        else:
            texts = find(await payloads.get_submission(ref))
        return {(text, ref): _NAMES.get(name, "a message") for text in texts}

    async def _in_tree(self, payloads: PayloadReader, tree: str, *, is_session: bool) -> _Hits:
        hits: _Hits = {}
        for page in await read_root(tree, payloads.get):
            if (page, is_session) not in self._pages and page not in payloads.redacted:
                self._pages[page, is_session] = found = {}
                entries = await read_page(page, payloads.get)
                names = "\n".join(f"{entry.path} {entry.target}" for entry in entries)
                for text in self._finder.find(names.encode()):
                    found[text, page] = "a file's name, and with it all snapshots that list it"
                for entry in entries:
                    path = decode_name(entry.path)
                    is_record = is_session and is_record_file(path)
                    for hit in await self._in_file(payloads, entry, is_record=is_record):
                        found[hit] = f"the file {path}"
            hits |= self._pages.get((page, is_session), {})
        return hits

    async def _in_file(
        self, payloads: PayloadReader, entry: Entry, *, is_record: bool
    ) -> list[tuple[bytes, str]]:
        """Each text, with the pieces that hold it or a part of it."""
        hits = [(_ASKED_FOR, piece) for piece in entry.pieces if piece in self._asked_for]
        margin, read = self._finder.margin, {"": b""}

        async def content_of(piece: str) -> bytes:
            if piece not in read:
                read[piece] = b"" if piece in payloads.redacted else await payloads.get(piece)
            return read[piece]

        def find(data: bytes) -> set[bytes]:
            return set(self._finder.find(data, is_record=is_record))

        for before, piece in zip(("", *entry.pieces), entry.pieces if margin else (), strict=False):
            if (key := (before, piece, is_record)) not in self._pieces:
                tail, content = (await content_of(before))[-margin:], await content_of(piece)
                read = {piece: content}
                own = find(content)
                across = find(tail + content[:margin]) - own - find(tail) if tail else set()
                self._pieces[key] = [(text, piece) for text in own | across]
                self._pieces[key] += [(text, before) for text in across]
            hits += self._pieces[key]
        return [(text, piece) for text, piece in hits if piece not in payloads.redacted]
