"""Asks one party to sign a checkpoint: by RFC 3161, or by C2SP tlog-witness."""

import os
import re
from base64 import b64encode
from collections.abc import Sequence
from http import HTTPStatus

import aiohttp
from yarl import URL

from scoreledger.ledger.checkpoints import Note, parse_signature_line
from scoreledger.runner.provider_client import proxy_for, trusted_certificates
from scoreledger.runner.receipts.parties import Party
from scoreledger.text import printable

TIMEOUT_SEC = 15.0
MAX_RESPONSE_BYTES = 32 * 2**10

_QUOTED_CHARS = 100


class NoReceiptError(Exception):
    """Says why a party signed nothing. The text reads on from the party's name."""


class UnknownLogError(NoReceiptError):
    """The witness has not been given the lab's key."""


class ForkError(NoReceiptError):
    """The witness has cosigned a history that this log does not extend."""


class OtherSizeError(NoReceiptError):
    """The witness's last checkpoint is not the one at which the proof begins."""

    def __init__(self, size: int) -> None:
        super().__init__("keeps getting other checkpoints of this lab")
        self.size = size


async def get_timestamp(authority: Party, note: Note) -> bytes:
    from scoreledger.ledger.timestamps import TimestampQuery

    query = TimestampQuery(note.checkpoint)
    status, body = await _post(URL(authority.url), query.der, "application/timestamp-query")
    if status != HTTPStatus.OK:
        raise _unexpected(status, body)
    if not query.is_granted_by(body):
        raise NoReceiptError("answered with no timestamp for the checkpoint")
    return body


async def get_cosignatures(
    witness: Party, note: Note, old_size: int, proof: Sequence[bytes]
) -> list[str]:
    """`proof` shows consistency with the checkpoint of `old_size`, which it last signed."""
    lines = [f"old {old_size}", *(b64encode(node).decode() for node in proof), "", note.text]
    url = URL(witness.url).joinpath("add-checkpoint").with_query(URL(witness.url).query)
    status, body = await _post(url, "\n".join(lines).encode(), "text/plain; charset=utf-8")
    match status:
        case HTTPStatus.OK:
            answer = body.decode(errors="replace").split("\n")
            if signed := [one for one in answer if one.isprintable() and parse_signature_line(one)]:
                return signed
            raise NoReceiptError("answered with no cosignature")
        case HTTPStatus.NOT_FOUND | HTTPStatus.FORBIDDEN:
            raise UnknownLogError(f"does not know this lab's key (HTTP {status})")
        case HTTPStatus.CONFLICT if re.fullmatch(rb"\d{1,19}\n?", body) and int(body) != old_size:
            raise OtherSizeError(int(body))
        # Version 1.0 of the protocol answers another root of the same size with a conflict.
        case HTTPStatus.UNPROCESSABLE_ENTITY | HTTPStatus.CONFLICT:
            raise ForkError
    raise _unexpected(status, body)


async def _post(url: URL, data: bytes, content_type: str) -> tuple[int, bytes]:
    """It follows no redirect, so only a URL that the user named is ever called."""
    timeout, body = aiohttp.ClientTimeout(total=TIMEOUT_SEC), b""
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, auto_decompress=False) as client,
            client.post(
                url,
                data=data,
                headers={"Content-Type": content_type, "Accept-Encoding": "identity"},
                allow_redirects=False,
                proxy=proxy_for(url, os.environ),
                ssl=trusted_certificates() if url.scheme == "https" else True,
            ) as response,
        ):
            while chunk := await response.content.read(MAX_RESPONSE_BYTES):
                if len(body := body + chunk) > MAX_RESPONSE_BYTES:
                    raise NoReceiptError(f"answered with over {MAX_RESPONSE_BYTES:,} bytes")
            return response.status, body
    except TimeoutError:
        raise NoReceiptError(f"did not answer within {TIMEOUT_SEC:g} s") from None
    except aiohttp.ClientSSLError:
        raise NoReceiptError("has no TLS certificate that this machine trusts") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # Its own text may quote the whole URL.
        raise NoReceiptError(f"cannot be reached ({type(error).__name__})") from None


def _unexpected(status: int, body: bytes) -> NoReceiptError:
    said = printable(body.decode(errors="replace").strip()[:_QUOTED_CHARS])
    return NoReceiptError(f"answered with HTTP {status}" + (f" ({said})" if said else ""))
