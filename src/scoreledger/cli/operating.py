"""Commands for a lab on many machines: configure, serve and worker."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError


def configure(
    servers: Annotated[
        list[str],
        typer.Argument(
            metavar="HOST[:PORT[:ROUTE_PORT]]",
            help="Each NATS server, as the other machines reach it: one, three or five.",
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder for the files.")],
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write the files for a lab on many machines.

    They are each server's configuration, with TLS, and credentials for each role.
    """
    import shlex

    from scoreledger.ledger.deployment.files import write_deployment
    from scoreledger.ledger.deployment.nodes import parse_nodes, url_of
    from scoreledger.ledger.host.server_binary import find_server

    nodes = parse_nodes(servers)
    write_deployment(nodes, output)

    def path(*parts: str) -> str:
        return shlex.quote(str(output.joinpath(*parts)))

    say(f"wrote {counted(len(nodes), 'server')} and 4 roles to {output}; keep all of it secret")
    say("start each server in its own folder, which will also hold its data:")
    for node in nodes:
        say(f"  cd {path(node.name)} && {shlex.quote(str(find_server().path))} --config nats.conf")
    say("then name the lab, and give each command its role's file:")
    say(f"  export SCORELEDGER_LAB={shlex.quote(url_of(nodes))}")
    uses = {
        "judge": "serve",
        "worker": "worker",
        "submitter": "sweep FILE --detach",
        "reader": "status",
    }
    for role, command in uses.items():
        say(f"  SCORELEDGER_CREDENTIALS={path(f'{role}.toml')} scoreledger {command}")


def serve(
    home: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="For the key and the last checkpoint. Back it up."),
    ] = None,
    listen: Annotated[
        str,
        typer.Option(metavar="[HOST:]PORT", help="For /health and /metrics. 0 is any free port."),
    ] = "127.0.0.1:0",
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Be a judge of a lab at a URL. Several share the work, and cover for each other."""
    import os
    import sys

    from scoreledger.ledger.host.remote import shared_lab
    from scoreledger.ledger.host.user_folders import user_data

    shared = shared_lab(lab, "`serve`")
    host, _, port = listen.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise InputError(f"--listen takes [HOST:]PORT, such as 0.0.0.0:9464, not {listen[:60]!r}")
    root = home.expanduser().resolve() if home else user_data() / "judges" / shared.root.name
    arguments = [shared.location, str(root), host.strip("[]") or "127.0.0.1", port]
    # This process becomes the judge's own, which alone loads the key.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "scoreledger.judge.shared", *arguments])


def worker(
    slots: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="Episodes at a time.")
    ] = 4,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label", metavar="NAME", help="Such as gpu. It finds docker and bubblewrap itself."
        ),
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Run the detached episodes of a lab at a URL.

    SIGTERM lets those that are running finish. Ctrl-C, or a second SIGTERM, hands them to other
    workers with a snapshot.
    """
    from scoreledger.cli.working import work
    from scoreledger.ledger.host.remote import shared_lab
    from scoreledger.runner.fleet.labels import parse_labels

    work(shared_lab(lab, "a worker"), slots, parse_labels(labels))
