"""What a lab takes of outside parties, and a reader of their receipts."""

import threading

import pytest

from scoreledger.ledger.checkpoints import Note
from scoreledger.runner.receipts import clients
from scoreledger.runner.receipts.parties import Party, parse_parties
from tests.limits.table import is_the_most, lower, row
from tests.support.logs import KEY, Log
from tests.support.receipts import http_server

NOTE = Note.parse(Log().checkpoint().signed_by(KEY), "the checkpoint")


@row("Timestamp authorities and witnesses of a sweep")
def test_parties(limit):
    def parse(count):
        parse_parties([], [f"https://witness.test/{n}" for n in range(count)])

    is_the_most(parse, limit, "at most")


@row("The size of a party's answer")
async def test_size(limit):
    for size, said in [(limit, "no timestamp"), (limit + 1, "over 32,768 bytes")]:
        with (
            http_server(lambda *_, size=size: (200, bytes(size))) as url,
            pytest.raises(clients.NoReceiptError, match=said),
        ):
            await clients.get_timestamp(Party("timestamp", url), NOTE)


@row("Waiting for a party's answer")
async def test_time(limit, monkeypatch):
    lower(monkeypatch, clients, "TIMEOUT_SEC", limit, 0.05)
    with http_server(lambda *_: given_up.wait()) as url:
        given_up = threading.Event()
        with pytest.raises(clients.NoReceiptError, match="did not answer"):
            await clients.get_timestamp(Party("timestamp", url), NOTE)
        given_up.set()
