"""Bundles: as bytes, as a sound zip with one changed member, and as odd events, well signed."""

import io
import json
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from functools import cache

from scoreledger.api.verify import open_source
from scoreledger.ledger.checkpoints import Checkpoint, heads_root
from scoreledger.ledger.merkle import MerkleTree, leaf_hash
from scoreledger.ledger.records import Head, Record, parse_record
from scoreledger.ledger.salted_payloads import SALT_BYTES, Blob
from tests.support.bundles import verify
from tests.support.golden import GOLDEN
from tests.support.logs import KEY, Log

FORMAT = GOLDEN / "format-1"
LEDGER = "a" * 32
_REF = re.compile(rb"[0-9a-f]{64}")


@cache
def golden(name):
    with zipfile.ZipFile(FORMAT / name) as bundle:
        return {member: bundle.read(member) for member in bundle.namelist()}


def zipped(members, method=zipfile.ZIP_STORED, *, is_zip64=False, extra=lambda name: b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as bundle:
        for name, data in members.items():
            info = zipfile.ZipInfo(name)
            info.compress_type, info.extra = method, extra(name.encode())
            with bundle.open(info, "w", force_zip64=is_zip64) as member:
                member.write(data)
    return file.getvalue()


def _verified(data, scratch, *trusted):
    (path := scratch / "bundle.zip").write_bytes(data)
    return verify(path, *trusted).replay


@cache
def smallest_members():
    """A lab with a plan of one episode, whose agent is its one blob."""
    created, planned, episode = map(script_line, Log().records)
    episode = episode.replace(b'"agent_ref":""', b'"agent_ref":"%s"' % (name := b"0" * 64))
    return signed_members(b"\n".join([name + b"\t{}", created, planned, episode]))


def with_second_names(other=None):
    """Each member has the extra field for a path in Unicode, which some zip programs add."""

    def extra(name):
        path = other if other and name.startswith(b"blobs/") else name
        return struct.pack("<HHBL", 0x7075, 5 + len(path), 1, zlib.crc32(name)) + path

    return zipped(smallest_members(), extra=extra)


def zip_seeds():
    return [with_second_names(), zipped(smallest_members(), zipfile.ZIP_DEFLATED, is_zip64=True)]


def read_zip(data, scratch):
    replay = _verified(data, scratch, KEY.public)
    assert replay.anchor.text.encode() == smallest_members()["checkpoint"]
    assert (replay.events, len(replay.bundled)) == (3, 1)


def member_seeds():
    members = golden("sweep.zip")
    return [name.encode() + b"\n" + members[name] for name in list(members)[:5]]


def read_member(data, scratch):
    """An input is a member's name, a line break, and what it holds in an excerpt."""
    name, _, content = data.partition(b"\n")
    sound = golden("sweep.zip")
    members = sound | {name[:200].decode(errors="replace").replace("\0", "") or "x": content}
    key, published = _published()
    replay = _verified(zipped(members), scratch, key, *published)
    assert set(replay.bundled) == {name[6:] for name in sound if name.startswith("blobs/")}
    assert all(members[f"blobs/{ref}"] == sound[f"blobs/{ref}"] for ref in replay.bundled)
    assert _signed_parts(members) == _signed_parts(sound)
    assert len(replay.state.episodes) == 2


@cache
def _published():
    source = open_source(FORMAT / "sweep.zip", str(path := FORMAT / "published.txt"), path)
    return source.key, source.published


def _signed_parts(members):
    """An excerpt does not prove how its chains were interleaved."""
    return sorted(record.line().partition(b'"payloads"')[0] for record in _records(members))


def _records(members):
    return list(map(parse_record, io.BytesIO(members["events.jsonl"])))


def script_line(record):
    envelope, body = record.envelope, record.body_bytes
    if envelope.type in ("lab.created", "key.rotated", "checkpoint"):
        body = re.sub(rb"ed25519:\w+", str(KEY.public).encode(), body)
        body = re.sub(rb'"text":"[^"]*"', b'"text":"CHECKPOINT"', body)
    fields = {"chain": envelope.chain, "type": envelope.type, "time": envelope.time}
    return json.dumps(fields).encode() + b"\t" + body


@cache
def signed_seeds():
    """Each of the golden lab's sweeps, with what it builds on and with its trees."""
    records, seeds = _records(golden("lab.zip")), []
    state = verify(FORMAT / "lab.zip").replay.state
    for sweep_id, sweep in state.sweeps.items():
        sources = {spec.source for spec in sweep.specs.values()}
        sweeps = {id_ for id_, one in state.sweeps.items() if sources & one.specs.keys()}
        chains = {"lab"}
        for id_ in {sweep_id, *sweeps}:
            chains |= {f"sweep.{id_}", *(f"episode.{one}" for one in state.sweeps[id_].specs)}
        events = b"\n".join(script_line(one) for one in records if one.envelope.chain in chains)
        manifests = [
            ref + b"\t" + data[SALT_BYTES:]
            for ref, data in _named_by(events, _golden_blobs()).items()
            if data[SALT_BYTES:].startswith(b"[") and b"\n" not in data[SALT_BYTES:]
        ]
        seeds.append(b"\n".join([*manifests, events]))
    return seeds


def read_signed(script, scratch):
    _verified(zipped(signed_members(script)), scratch, KEY.public)


def signed_members(script):
    """A line is an event (fields of its envelope, a tab, its body) or a blob (the ref by which
    later lines name it, a tab, its content). Other refs are those of the golden lab."""
    heads, tree, lines = defaultdict(Head), MerkleTree(), []
    blobs, renamed, bodies = dict(_golden_blobs()), {}, b""

    def checkpoint():
        return Checkpoint(LEDGER, tree.size, tree.root(), heads_root(heads)).signed_by(KEY)

    for line in script.split(b"\n"):
        head, _, body = line.partition(b"\t")
        body = _REF.sub(lambda ref: renamed.get(ref[0], ref[0]), body)
        if _REF.fullmatch(head):
            blob = Blob.of(blobs.get(head, bytes(SALT_BYTES))[:SALT_BYTES] + body)
            renamed[head], blobs[blob.ref.encode()] = blob.ref.encode(), blob.data
        elif chain := re.match(rb'\{"chain": "([\w.]+)"', head):
            if b'"CHECKPOINT"' in body:
                body = body.replace(b'"CHECKPOINT"', json.dumps(checkpoint()).encode())
            record = _signed(head, body, before := heads[name := chain[1].decode()])
            heads[name] = Head(before.length + 1, record.hash.hex())
            tree.append(record.hash)
            lines.append(record.line())
            bodies += b"" if name == "lab" else body  # it names trees of sweeps that are not here
    members = {f"blobs/{ref.decode()}": data for ref, data in _named_by(bodies, blobs).items()}
    return members | {
        "events.jsonl": b"".join(lines),
        "bundle.json": b'{"format":1,"excerpt":null}',
        "checkpoint": checkpoint().encode(),
    }


def _signed(fields, body, head):
    """The given fields come last in the envelope, and so they are the ones that count."""
    usual = {"domain": "scoreledger.event", "version": 1, "ledger": LEDGER, "key": KEY.public.id}
    usual |= {"index": head.length, "prev": head.hash, "body": Blob.of(body).ref}
    envelope = json.dumps(usual).encode()[:-1] + b"," + fields[1:]
    inline = _golden_payloads()
    payloads = [inline[ref] for ref in dict.fromkeys(_REF.findall(body)) if ref in inline]
    return Record(None, envelope, KEY.sign(envelope), body, payloads, leaf_hash(envelope), (), True)


def _named_by(text, blobs):
    """Each blob comes after those that it names."""
    found = {}
    for ref in dict.fromkeys(_REF.findall(text)):
        if ref in blobs:
            found |= _named_by(blobs[ref], blobs) | {ref: blobs[ref]}
    return found


@cache
def _golden_blobs():
    members = golden("lab.zip")
    return {name[6:].encode(): data for name, data in members.items() if name.startswith("blobs/")}


@cache
def _golden_payloads():
    inline = (data for record in _records(golden("lab.zip")) for data in record.payloads)
    return {Blob.of(data).ref.encode(): data for data in inline}
