"""Writes what NATS servers need to hold a lab: addresses, certificates and roles.

Clients use port 4222, and the servers use 6222 among themselves, both over TLS. To change them,
name a server as `HOST:PORT:ROUTE_PORT`. The second port is by default 2000 above the first.

Certificates last 10 years. To renew them or the passwords, run `configure` with the same servers
and a new folder. Then stop everything, put the new files beside each server's `store/`, and give
every machine its role's new file. Do that too before you turn on `js_ack_fc_v2`, if `nats.conf`
lacks the permission for `$JS.ACK.*.*`.

You can use your own servers, from NATS 2.10. They need JetStream with `sync_interval: always`. A
cluster gets 3 replicas. Without the accounts that `configure` writes, anyone who can connect can do
all that a judge can, except sign.
"""

import ipaddress
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from scoreledger.errors import InputError
from scoreledger.files import atomic_replace, replace_file, user_path
from scoreledger.lab.location import DEFAULT_PORT
from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import SERVER_SETTINGS
from scoreledger.ledger.store.remote_connection import Credentials, Role

_MAX_NODES = 9
_ROUTE_OFFSET = 2000  # as NATS's own 6222 is from 4222
_NODE = re.compile(
    r"(?:(?:tls|nats)://)?(?:\[([0-9a-f:]+)\]|([a-z0-9][a-z0-9.-]{0,252}))"
    r"(?::(\d{1,5}))?(?::(\d{1,5}))?",
    re.ASCII,
)
_VALID_DAYS = 3650
_TLS = {"cert_file": "cert.pem", "key_file": "key.pem", "timeout": 10}

_ROLES: tuple[Role, ...] = ("judge", "submitter", "worker", "reader")
_API = names.JETSTREAM
_CLUSTER_STATUS = names.judge_subject("ask", "*")
_READ = (*names.READ_LOG, f"{_API}.STREAM.MSG.GET.{names.NOTICES}", _CLUSTER_STATUS)
_RUN = (names.READ_BLOBS, f"{names.SUBJECTS[names.BLOBS]}.>", names.judge_subject("work", "*"))
# With `js_ack_fc_v2`, a domain and an account's hash come before the stream, and more may follow.
_ACKNOWLEDGE = (f"$JS.ACK.{names.QUEUE}.*.*.*.*.*.*", f"$JS.ACK.*.*.{names.QUEUE}.*.*.*.*.*.>")
# What each role may ask of the judges' account.
_MAY_ASK: dict[Role, tuple[str, ...]] = {
    "reader": _READ,
    "worker": (*_RUN, _CLUSTER_STATUS, f"{_API}.CONSUMER.MSG.NEXT.{names.QUEUE}.*", *_ACKNOWLEDGE),
    "submitter": (
        *_READ,
        *_RUN,
        f"{names.SUBJECTS[names.HIDDEN]}.>",
        names.judge_subject("direct", "*"),
    ),
}


class Node(NamedTuple):
    """A server, as the user named it."""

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
    if len(words) in (0, 2) or len(words) > _MAX_NODES:
        raise InputError(
            f"name one server, or 3 to {_MAX_NODES}: two cannot survive the loss of either"
        )
    nodes = [_parse_node(f"server-{number}", word) for number, word in enumerate(words, start=1)]
    places = [node.at(port) for node in nodes for port in (node.port, node.route_port)]
    if twice := [place for place in places if places.count(place) > 1]:
        raise InputError(f"{twice[0]} is used twice: give servers on one host ports of their own")
    return nodes


def _parse_node(name: str, word: str) -> Node:
    if found := _NODE.fullmatch(word):
        port = int(found[3] or DEFAULT_PORT)
        node = Node(name, found[1] or found[2], port, int(found[4] or port + _ROUTE_OFFSET))
        is_address = not node.ip.is_unspecified if node.ip else not found[1]
        if is_address and all(0 < one < 2**16 for one in (node.port, node.route_port)):
            return node
    raise InputError(
        f"{word[:80]!r} is not a server's address: write HOST, HOST:PORT or HOST:PORT:ROUTE_PORT, "
        "with the name or the IP address by which other machines reach it"
    )


def url_of(nodes: Sequence[Node]) -> str:
    return ",".join(f"tls://{node.at(node.port)}" for node in nodes)


def write_deployment(nodes: Sequence[Node], folder: Path) -> None:
    """Writes a folder for each server, and a credentials file for each role."""
    folder = user_path(folder).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and may hold a lab's data: name a new folder")
    authority = _Authority()
    passwords = {role: secrets.token_hex(24) for role in _ROLES}
    files = {
        f"{role}.toml": Credentials(role, role, password, authority.certificate).as_toml()
        for role, password in passwords.items()
    }
    for node in nodes:
        certificate, key = authority.issue(node)
        settings = _server_settings(node, nodes) | {"accounts": _accounts(passwords)}
        files |= {
            f"{node.name}/nats.conf": json.dumps(settings, indent=1) + "\n",
            f"{node.name}/cert.pem": certificate,
            f"{node.name}/key.pem": key,
            f"{node.name}/ca.pem": authority.certificate,
        }
    try:
        with atomic_replace(folder) as draft:
            draft.mkdir(mode=0o700, parents=True)
            for name, text in files.items():
                (draft / name).parent.mkdir(mode=0o700, exist_ok=True)
                replace_file(draft / name, text.encode(), mode=0o600)
    except OSError as error:
        raise InputError(f"cannot write {folder} ({error.strerror}): name another") from error


def _server_settings(node: Node, nodes: Sequence[Node]) -> dict[str, Any]:
    host = node.host if node.is_loopback else "::" if ":" in node.host else "0.0.0.0"
    settings = {
        "server_name": node.name,
        "host": host,
        "port": node.port,
        "tls": _TLS,
        "authorization": {"timeout": 10},
        "jetstream": {"store_dir": "store", **SERVER_SETTINGS},
    }
    if len(nodes) > 1:
        settings["cluster"] = {
            "name": "scoreledger",
            "host": host,
            "port": node.route_port,
            "no_advertise": True,
            "tls": _TLS | {"ca_file": "ca.pem"},  # only a server has a certificate to show
            "routes": [f"nats://{one.at(one.route_port)}" for one in nodes if one != node],
        }
    return settings


def _accounts(passwords: Mapping[Role, str]) -> dict[str, Any]:
    """The streams are in the judges' account, and each other role has its own, with a few imports.

    Permissions alone would not do. A request names the subject of its reply, and the server sends
    that reply whatever the user may publish: within one account it could land in a stream.
    """
    exports = [
        {
            "service": subject,
            "accounts": [_account(role) for role, may in _MAY_ASK.items() if subject in may],
            "response": "stream" if ".MSG.NEXT." in subject else "singleton",
        }
        for subject in sorted({subject for may in _MAY_ASK.values() for subject in may})
    ]
    judge = {"user": "judge", "password": passwords["judge"]}
    return {
        _account("judge"): {"jetstream": "enabled", "users": [judge], "exports": exports},
        **{_account(role): _importing_account(role, passwords[role]) for role in _MAY_ASK},
    }


def _importing_account(role: Role, password: str) -> dict[str, Any]:
    local = {subject: subject.replace(_API, names.IMPORTED_JETSTREAM) for subject in _MAY_ASK[role]}
    permissions = {"publish": [*local.values()], "subscribe": [f"{names.inbox_prefix(role)}.>"]}
    return {
        "users": [{"user": role, "password": password, "permissions": permissions}],
        "imports": [
            {"service": {"account": _account("judge"), "subject": subject}, "to": own}
            for subject, own in local.items()
        ],
    }


def _account(role: Role) -> str:
    return f"{role.upper()}S"


class _Authority:
    """A certificate authority for one deployment's servers. Its key is never saved."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("scoreledger deployment")
        draft = self._draft(self._name, self._key, is_authority=True)
        self.certificate = self._signed(draft)

    def issue(self, node: Node) -> tuple[str, str]:
        """Returns a certificate and its key, as PEM. A server also shows it to its peers."""
        key = ec.generate_private_key(ec.SECP256R1())
        address = x509.IPAddress(node.ip) if node.ip else x509.DNSName(node.host)
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        draft = (
            self._draft(_name(node.name), key, is_authority=False)
            .add_extension(x509.SubjectAlternativeName([address]), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        return self._signed(draft), private.decode()

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        """Python 3.13 refuses a chain that lacks any of these extensions."""
        now, public = datetime.now(UTC), key.public_key()
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=is_authority,
            crl_sign=is_authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder(self._name, subject, public, x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=_VALID_DAYS))
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _signed(self, draft: x509.CertificateBuilder) -> str:
        certificate = draft.sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
