"""A synthetic log, stored as a lab."""

import zipfile
from itertools import batched, islice

from benchmarks import synthetic
from scoreledger.files import replace_file
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.table_updates import keeping_tables_current
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.jetstream import ensure_stream

MESSAGES_IN_FLIGHT = 1000


class HastyServer(EmbeddedServer):
    def _settings(self):
        settings = super()._settings()
        del settings["jetstream"]["sync_interval"]
        return settings


async def write_lab(folder, episodes, submissions):
    log = synthetic.SyntheticLog()
    return await store_log(folder, log, log.records(episodes, submissions))


async def write_lab_and_bundle(folder, path, episodes, submissions):
    """Of one log. A long run and two shorter ones write it, so its cache has several segments."""
    log = synthetic.SyntheticLog()
    size = episodes * (2 * submissions + synthetic.EVENTS_BESIDE_SUBMISSIONS)

    def bundled(lines):
        for record in log.records(episodes, submissions):
            lines.write(record.line())
            yield record

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        with bundle.open("events.jsonl", "w", force_zip64=True) as lines:
            records = bundled(lines)
            runs = islice(records, size * 90 // 100), islice(records, size * 9 // 100), records
            await store_log(folder, log, *runs)
        bundle.writestr("checkpoint", folder.checkpoint.read_text())
        bundle.writestr("bundle.json", '{"format":1,"excerpt":null}')
        bundle.writestr(f"blobs/{synthetic.AGENT.ref}", synthetic.AGENT.data)


async def store_log(folder, log, *runs):
    """Stores each of the `runs` of records as a command would, with the tables kept current.

    Each event is a message of its own, which is the slowest kind of log to read.
    """
    trust(folder)
    folder.public_key.write_text(f"{synthetic.KEY.public}\n")
    last_messages, number = {}, 0

    async def store(client, batch):
        nonlocal number
        for record in batch:
            subject = names.chain_subject(record.envelope.chain)
            headers = {"Nats-Expected-Last-Subject-Sequence": str(last_messages.get(subject, 0))}
            if record is batch[-1]:
                await client.request(subject, record.line(), 60, headers=headers)
            else:
                await client.publish(subject, record.line(), headers=headers)
            last_messages[subject] = number = number + 1
        if (checkpoint := log.checkpoint()).size == number:
            text = checkpoint.signed_by(synthetic.KEY)
            replace_file(folder.checkpoint, text.encode(), durable=False)

    with (server := HastyServer(folder)).in_use():
        for records in runs:
            with keeping_tables_current(folder):
                async with server.connect("judge") as connection:
                    for stream in (names.EVENTS, *names.BLOB_STREAMS):
                        await ensure_stream(connection, stream)
                    await BlobStore(connection).put(synthetic.AGENT)
                    for batch in batched(records, MESSAGES_IN_FLIGHT):
                        await store(await connection.client(), batch)
    return number
