"""Opens bundles as a reader does, and alters them as a forger would."""

import asyncio
import json
import runpy
import zipfile
from base64 import b64decode
from collections import defaultdict

import msgspec

from scoreledger.lab.reader import Source
from scoreledger.lab.verify import verified
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle.excerpt_proofs import is_shown
from scoreledger.ledger.checkpoints import Checkpoint, heads_root
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.records import Head, alias_in, parse_record, sign_record
from scoreledger.ledger.salted_payloads import Blob
from tests.support.logs import excerpt_of
from tests.support.project import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "verify_bundle.py"
_example = runpy.run_path(str(EXAMPLE))


def by_the_example(path, key):
    with zipfile.ZipFile(path) as bundle:
        return _example["verify"](bundle, str(key))


def verify(location, key=None, *published):
    async def check():
        async with verified(Source.at(location, key, published)) as found:
            return found

    return asyncio.run(check())


def everything_in(path):
    with zipfile.ZipFile(path) as bundle:
        members = [bundle.read(name) for name in bundle.namelist()]
        lines = bundle.read("events.jsonl").splitlines()
    payloads = [b64decode(one) for line in lines for one in json.loads(line)["payloads"]]
    return b"\n".join(members + payloads).decode(errors="replace")


def cut_to(forgery, episode_id):
    """Makes a partial bundle of a forged log."""
    records = list(map(parse_record, forgery.lines))
    own, excerpt = excerpt_of(records, episode_id)
    covered, later = records[: own.checkpoint.size], records[own.checkpoint.size :]
    closing = next(one for one in later if one.envelope.chain == ev.LAB_CHAIN)
    forgery.contents["excerpt"] = msgspec.to_builtins(excerpt)
    shown = [one for one in covered if is_shown(one.envelope.chain, [episode_id])]
    forgery.lines = [record.line() for record in (*shown, closing)]
    forgery.members["checkpoint"] = own.text.encode()


class Forgery:
    """A bundle's members, open to change."""

    def __init__(self, path):
        with zipfile.ZipFile(path) as bundle:
            self.members = {name: bundle.read(name) for name in bundle.namelist()}
        self.lines = self.members.pop("events.jsonl").splitlines(keepends=True)
        self.contents = json.loads(self.members.pop("bundle.json"))

    def find(self, *texts):
        """The number of the first line that holds all of them."""
        return next(
            n for n, line in enumerate(self.lines) if all(t.encode() in line for t in texts)
        )

    def replace(self, old, new):
        number = self.find(old)
        self.lines[number] = self.lines[number].replace(old.encode(), new.encode())

    def drop(self, text):
        self.lines = [line for line in self.lines if text.encode() not in line]

    def withhold(self, *texts):
        """Takes out the body of each line that holds all of them."""
        for number, line in enumerate(self.lines):
            if all(text.encode() in line for text in texts):
                self.lines[number] = parse_record(line).withheld().line()

    def listed_as(self, episode_id):
        """What checkpoints call its chain."""
        first = self.lines[self.find(f'"chain":"episode.{episode_id}"')]
        return alias_in(parse_record(first).envelope)

    def blob_with(self, text):
        [name] = [name for name, data in self.members.items() if text.encode() in data]
        return name

    def sign_again(self, key, change=lambda event: event.body):
        """What the key's holder can do. `change` gives an event's new body, or None to drop it."""
        heads, tree, lines, aliases = defaultdict(Head), MerkleTree(), [], {}
        changed = set()

        def checkpoint():
            return Checkpoint(ledger, tree.size, tree.root()).signed_by(key)

        for old in map(parse_record, self.lines):
            ledger, event = old.envelope.ledger, old.event()
            if isinstance(body := change(event), ev.CheckpointLogged):
                root = body.heads and heads_root({aliases.get(c, c): heads[c] for c in changed})
                changed = set() if root else changed
                body = ev.CheckpointLogged(checkpoint(), published=body.published, heads=root)
            elif isinstance(body, ev.LabCreated):
                body = ev.LabCreated(str(key.public))
            if body is not None:
                payloads = list(map(Blob.of, old.payloads))
                head = heads.get(event.chain, Head())
                signed = (event.chain, head, event.time, body, payloads, old.envelope.alias)
                record = sign_record(key, ledger, *signed)
                if alias := alias_in(record.envelope):
                    aliases[event.chain] = alias
                heads[event.chain] = record.head
                changed.add(event.chain)
                tree.append(record.hash)
                lines.append(record.line())
        self.lines, self.members["checkpoint"] = lines, checkpoint().encode()

    def save(self, path):
        whole = {"events.jsonl": b"".join(self.lines), "bundle.json": json.dumps(self.contents)}
        with zipfile.ZipFile(path, "w") as bundle:
            for name, data in (whole | self.members).items():
                bundle.writestr(name, data)
        return path
