"""The servers of a deployment, as a user names them."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from scoreledger.ledger.errors import InputError
from scoreledger.ledger.host.remote import DEFAULT_PORT

MAX_NODES = 9
_ROUTE_OFFSET = 2000  # as NATS's own 6222 is from 4222
_NODE = re.compile(
    r"(?:(?:tls|nats)://)?(?:\[([0-9a-f:]+)\]|([a-z0-9][a-z0-9.-]{0,252}))"
    r"(?::(\d{1,5}))?(?::(\d{1,5}))?",
    re.ASCII,
)


class Node(NamedTuple):
    name: str
    host: str
    port: int
    route_port: int  # for the other servers

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host)
        return None

    @property
    def is_loopback(self) -> bool:
        return self.ip.is_loopback if self.ip else self.host == "localhost"

    def at(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


def parse_nodes(given: Sequence[str]) -> list[Node]:
    words = [word for one in given for part in one.split(",") if (word := part.strip().lower())]
    if len(words) in (0, 2) or len(words) > MAX_NODES:
        raise InputError(f"name one server, or 3 to {MAX_NODES}: of two, neither could fail")
    nodes = [_parse(f"server-{number}", word) for number, word in enumerate(words, start=1)]
    places = [node.at(port) for node in nodes for port in (node.port, node.route_port)]
    if twice := [place for place in places if places.count(place) > 1]:
        raise InputError(f"{twice[0]} is used twice: give servers on one host ports of their own")
    return nodes


def url_of(nodes: Sequence[Node]) -> str:
    return ",".join(f"tls://{node.at(node.port)}" for node in nodes)


def _parse(name: str, word: str) -> Node:
    if found := _NODE.fullmatch(word):
        port = int(found[3] or DEFAULT_PORT)
        node = Node(name, found[1] or found[2], port, int(found[4] or port + _ROUTE_OFFSET))
        is_address = not node.ip.is_unspecified if node.ip else not found[1]
        if is_address and all(0 < one < 2**16 for one in (node.port, node.route_port)):
            return node
    raise InputError(
        f"{word[:80]!r} is no server's address: write HOST, HOST:PORT or HOST:PORT:ROUTE_PORT, "
        "with the name or the IP address by which other machines reach it"
    )
