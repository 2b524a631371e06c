"""Usage: python verify_bundle.py BUNDLE ed25519:KEY
Leaves rules, other checkpoints, receipts, scope, labels, limits and weak keys to `verify`."""

import json
import re
import sys
import zipfile
from base64 import b64decode, b64encode
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def require(condition, problem):
    if not condition:
        raise ValueError(problem)


def sha(data):
    return sha256(data).hexdigest()


def merkle_root(nodes):
    left = 2 ** (len(nodes) - 1).bit_length() // 2
    halves = map(merkle_root, (nodes[:left], nodes[left:]))
    return sha256(b"\1" + b"".join(halves)).digest() if left else nodes[0]


def heads_root(heads):
    tips = [sha256(f"\0{n} {heads[n][0]} {heads[n][1]}".encode()).digest() for n in sorted(heads)]
    return b64encode(merkle_root(tips)).decode()


def verify(bundle: zipfile.ZipFile, trusted_key: str) -> int:
    def content(ref):
        return json.loads(bundle.read(f"blobs/{ref}")[16:]) if ref in blobs else []

    manifest, note = json.loads(bundle.read("bundle.json")), bundle.read("checkpoint").decode()
    require(manifest["format"] in (1, 2), "unknown format")
    excerpt, (origin, size, root, heads_line) = manifest["excerpt"], note.split("\n")[:4]
    names = set(bundle.namelist()) - {"bundle.json", "events.jsonl", "checkpoint"}
    names -= set(filter(re.compile(r"projections/[a-z0-9][a-z0-9_ -]*\.sql").fullmatch, names))
    blobs = {sha(bundle.read(name)) for name in names}
    keys, leaves, chains, removed, redacted, hiding = [], [], {}, set(), set(), set()
    aliases, parts, signed_heads, shown = {}, {}, [], ("lab", "sweep.")
    layout = rb'{"envelope":({.*?}),"signature":"(.*?)","body":({.*}|null),"payloads":\[(.*)\]}\n'
    for line in bundle.open("events.jsonl"):
        require(record := re.fullmatch(layout, line), "a line is not a record")
        event, signature, body = json.loads(record[1]), b64decode(record[2]), json.loads(record[3])
        may_go = event["type"] == "redaction" or event["chain"].startswith("sweep.")
        may_go = event.get("series") if event["type"] == "sweep.episode" else may_go
        body_hash = event["body"] if excerpt and may_go and body is None else sha(record[3])
        body = body or {}
        payloads = [b64decode(text) for text in record[4].split(b",") if text]
        encoded = b64encode(signature), b",".join(b'"%s"' % b64encode(p) for p in payloads)
        require(record.group(2, 4) == encoded, "bad base64")
        require((event["type"] == "lab.created") == (not keys), "lab.created must come first")
        keys = keys or [body["public_key"]]
        key = bytes.fromhex(keys[-1].removeprefix("ed25519:"))
        Ed25519PublicKey.from_public_bytes(key).verify(signature, record[1])
        index, prev = chains.get(event["chain"], (0, "0" * 64))
        expected = {"domain": "scoreledger.event", "index": index, "prev": prev}
        expected |= {
            "version": 1 if event["version"] == 1 else 2,
            "key": sha(key)[:16],
            "body": body_hash,
        }
        require(event | expected == event, f"wrong envelope on line {len(leaves) + 1}")
        require(0 <= event["time"] < 253402214400000000, "a time outside the calendar")
        require(origin == f"scoreledger/{event['ledger']}", "another ledger")
        leaves.append(sha256(b"\0" + record[1] + signature * (event["version"] - 1)).digest())
        chains[event["chain"]] = [index + 1, leaves[-1].hex()]
        keys += [body["public_key"]] if event["type"] == "key.rotated" else []
        signed_heads += [body["heads"]] if body.get("heads") else []
        aliases |= {event["chain"]: f"episode.{event['alias']}"} if "alias" in event else {}
        redacted.update(body.get("refs", []) if event["type"] == "redaction" else [])
        fields = body | body.get("spec", {}) | (body.get("origin") or {})
        refs = {n: ref for n, ref in fields.items() if ref and n.endswith(("_ref", "_tree"))}
        inline = set(map(sha, payloads))
        require(len(inline & {*refs.values()}) == len(payloads), "a repeated or unnamed payload")
        if excerpt and "spec" in body and fields["id"] not in excerpt["episodes"]:
            continue
        if body.get("proof"):
            chain = f"episode.{fields['id']}"
            shown += (f"episode.{sha(b64decode(body['proof'])[:32] + chain.encode())[:32]}",)
        hiding |= {event["chain"]} if {refs.get("hidden_tree")} - blobs - {None} else set()
        inline |= {body.get("notes_ref")} if event["chain"] in hiding else set()
        for name, ref in refs.items():
            if name in ("notes_ref", "detail_ref", "text_ref"):
                removed |= {ref} - inline
            elif ref not in inline and (name != "hidden_tree" or ref in blobs):
                pages = content(ref) if name.endswith("_tree") else []
                due = parts.setdefault((event["chain"], index, event["type"]), set())
                due.update([ref], pages, *(e.get("pieces", []) for p in pages for e in content(p)))
        for dropped in body["indexes"] if event["type"] == "snapshots.dropped" else []:
            parts.pop((event["chain"], dropped, "snapshot"), None)
    needed = set().union(*parts.values())
    require(removed | (needed - blobs) <= redacted, "a payload is missing or altered")
    require(names == {f"blobs/{ref}" for ref in blobs & needed}, "an altered or unnamed member")
    require(trusted_key in keys, "the trusted key was never in force")
    key, (text, signers) = bytes.fromhex(keys[-1].removeprefix("ed25519:")), note.split("\n\n")
    hint = sha256(f"{origin}\n\1".encode() + key).digest()[:4]
    signed = [b64decode(s) for s in re.findall(f"— {origin} (.*)\n", signers)]
    signed = [s for s in signed if s[:4] == hint and f" {b64encode(s).decode()}\n" in signers]
    require(signed, "the last key did not sign the checkpoint")
    Ed25519PublicKey.from_public_bytes(key).verify(signed[0][4:], f"{text}\n".encode())
    if excerpt and not heads_line:  # the last event logs the checkpoint, and has its heads
        require((event["type"], body.get("text")) == ("checkpoint", note), "no closing event")
        chains["lab"] = [event["index"], event["prev"]]
    heads = listed = {aliases.get(name, name): head for name, head in chains.items()}
    if excerpt:
        logged = excerpt.get("heads", [])
        require(list(map(heads_root, logged)) == signed_heads, "wrong heads")
        lists = [stage["heads"] for stage in excerpt["stages"]] if heads_line else logged
        heads = {name: head for one in lists for name, head in one.items()}
        shown += tuple(f"episode.{episode}" for episode in excerpt["episodes"])
        require(listed == {n: heads[n] for n in heads if n.startswith(shown)}, "wrong chains shown")
        for name, (_, head) in chains.items():
            node, proof = bytes.fromhex(head), excerpt["inclusions"][name]
            for level, sibling in enumerate(map(b64decode, proof["path"])):
                is_right = (at := proof["position"] >> level) % 2 or at == (int(size) - 1) >> level
                node = merkle_root([sibling, node] if is_right else [node, sibling])
            require(node == b64decode(root), f"{name} does not lead to the root")
    else:
        require((len(leaves), merkle_root(leaves)) == (int(size), b64decode(root)), "wrong root")
    require(heads_line in ("", f"heads {heads_root(heads)}"), "wrong heads")
    return len(leaves)


if __name__ == "__main__":
    print(f"OK: {verify(zipfile.ZipFile(sys.argv[1]), sys.argv[2])} events")
