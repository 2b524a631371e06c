"""A synthetic log, stored as a lab."""

from itertools import chain, pairwise

from benchmarks import synthetic
from scoreledger.lab.embedded_server import EmbeddedServer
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


async def store_log(folder, log, records):
    """Each event is a message of its own, which is the slowest kind of log to read."""
    trust(folder)
    last_messages = {}
    with (server := HastyServer(folder)).in_use():
        async with server.connect("judge") as connection:
            for stream in (names.EVENTS, *names.BLOB_STREAMS):
                await ensure_stream(connection, stream)
            await BlobStore(connection).put(synthetic.AGENT)
            client = await connection.client()
            for number, (record, following) in enumerate(pairwise(chain(records, [None])), start=1):
                subject = names.chain_subject(record.envelope.chain)
                after = str(last_messages.get(subject, 0))
                headers = {"Nats-Expected-Last-Subject-Sequence": after}
                if number % MESSAGES_IN_FLIGHT and following is not None:
                    await client.publish(subject, record.line(), headers=headers)
                else:
                    await client.request(subject, record.line(), 60, headers=headers)
                last_messages[subject] = number
    folder.checkpoint.write_text(log.checkpoint().signed_by(synthetic.KEY))
    folder.public_key.write_text(f"{synthetic.KEY.public}\n")
    return number
