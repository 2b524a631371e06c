"""Writes a folder for each server, and a credentials file for each role."""

import json
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scoreledger.ledger.deployment.certificates import Authority
from scoreledger.ledger.deployment.nodes import Node
from scoreledger.ledger.deployment.roles import ROLES, accounts
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.host.replacing import replace_file
from scoreledger.ledger.store.credentials import Credentials
from scoreledger.ledger.trees.removal import remove_folder

_TLS = {"cert_file": "cert.pem", "key_file": "key.pem", "timeout": 10}


def write_deployment(nodes: Sequence[Node], folder: Path) -> None:
    folder = folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and may hold a lab's data: name a new folder")
    authority = Authority()
    passwords = {role: secrets.token_hex(24) for role in ROLES}
    files = {
        f"{role}.toml": Credentials(role, role, password, authority.certificate).as_toml()
        for role, password in passwords.items()
    }
    for node in nodes:
        certificate, key = authority.issue(node)
        settings = _settings(node, nodes) | {"accounts": accounts(passwords)}
        files |= {
            f"{node.name}/nats.conf": json.dumps(settings, indent=1) + "\n",
            f"{node.name}/cert.pem": certificate,
            f"{node.name}/key.pem": key,
            f"{node.name}/ca.pem": authority.certificate,
        }
    draft = folder.with_name(f".{folder.name}.{os.getpid()}")
    try:
        draft.mkdir(mode=0o700, parents=True)
        for name, text in files.items():
            (draft / name).parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(draft / name, text.encode(), mode=0o600)
        draft.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder} ({error.strerror}): name another") from error
    finally:
        remove_folder(draft)


def _settings(node: Node, nodes: Sequence[Node]) -> dict[str, Any]:
    host = node.host if node.is_loopback else "::" if ":" in node.host else "0.0.0.0"
    settings = {
        "server_name": node.name,
        "host": host,
        "port": node.port,
        "tls": _TLS,
        "authorization": {"timeout": 10},
        "jetstream": {
            "store_dir": "store",
            "sync_interval": "always",  # by default an ack does not mean "on disk"
            "max_file_store": 2**60,  # the default, a share of the free disk, locks a large lab out
        },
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
