"""All that a lab or its bundle holds, unpacked, for a test that looks for a secret."""

import base64
import gzip
import json
import zipfile

from scoreledger.ledger.call_bodies import streamed_texts
from scoreledger.ledger.salted_payloads import SALT_BYTES


def all_stored_text(project):
    """It exports the lab, which also has to pass the check for secrets."""
    bundle = project.root / "everything.zip"
    bundle.unlink(missing_ok=True)
    project.cli("export", "--output", bundle)
    with zipfile.ZipFile(bundle) as members:
        records = members.read("events.jsonl")
        payloads = [members.read(name) for name in members.namelist() if name.startswith("blobs/")]
    for record in records.splitlines():
        payloads += map(base64.b64decode, json.loads(record)["payloads"])
    contents = [payload[SALT_BYTES:] for payload in payloads]
    contents = [gzip.decompress(one) if one[:2] == b"\x1f\x8b" else one for one in contents]
    contents += [text for content in contents for text in streamed_texts(content)]
    files = (path for path in project.lab.rglob("*") if path.is_file())
    return b"\n".join([records, *contents, *(path.read_bytes() for path in files)])
