"""The commands that set a lab up and keep it: doctor, trust, gc, configure, serve and worker."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import can_ask, say, says_yes, show, warn
from scoreledger.errors import InputError
from scoreledger.projections.query_result import Rows
from scoreledger.text import counted, size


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

    It writes each server's configuration, with TLS, and credentials for each role.

    Examples:
      scoreledger configure a.example b.example c.example --output deployment
    """
    from scoreledger.lab.cluster_config import parse_nodes, url_of, write_deployment
    from scoreledger.lab.embedded_server import find_server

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
    """Run a judge for a lab at a URL. Several judges share the work.

    --home defaults to a folder under ~/.local/share/scoreledger/judges/.

    Examples:
      scoreledger serve --lab tls://a.example:4222 --home judge-home
    """
    from scoreledger.files import user_data, user_path
    from scoreledger.lab.location import shared_lab

    shared = shared_lab(lab, "`serve`")
    host, _, port = listen.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise InputError(f"--listen takes [HOST:]PORT, such as 0.0.0.0:9464, not {listen[:60]!r}")
    root = user_path(home).resolve() if home else user_data() / "judges" / shared.root.name
    arguments = [shared.location, str(root), host.strip("[]") or "127.0.0.1", port]
    # This process becomes the judge's own, which alone loads the key.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "scoreledger.judge.cluster", *arguments])


def worker(
    slots: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="Episodes at a time.")
    ] = 4,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="NAME",
            help="A label, such as gpu. docker and bubblewrap are detected.",
        ),
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Run the detached episodes of a lab at a URL.

    SIGTERM lets running episodes finish. Ctrl-C, or a second SIGTERM, takes snapshots and hands the
    episodes to other workers.

    Examples:
      scoreledger worker --lab tls://a.example:4222 --slots 8 --label gpu
    """
    from scoreledger.cli.render.progress import ProgressLines
    from scoreledger.cli.signals import until_interrupted
    from scoreledger.lab.location import shared_lab
    from scoreledger.runner.lab_session import open_session, services_for
    from scoreledger.runner.workers.queue_sweep import parse_labels, sandboxes_here
    from scoreledger.runner.workers.worker import Worker

    shared = shared_lab(lab, "a worker")
    offered = tuple(sorted({*parse_labels(labels), *sandboxes_here()}))
    started: Worker | None = None
    is_draining = False

    async def work() -> None:
        nonlocal started
        async with open_session(shared) as session:
            started = Worker(session, slots, offered, ProgressLines(0), say)
            having = f"the labels {', '.join(offered)}" if offered else "no labels"
            say(f"{started.name} is running, with {counted(slots, 'slot')} and {having}")
            await started.run()

    def drain() -> bool:
        nonlocal is_draining
        if started is None or is_draining:
            return False
        running = counted(started.running, "episode")
        say(f"draining: finishing {running} (SIGTERM again to hand them to other workers)")
        started.drain()
        is_draining = True
        return True

    with services_for(shared):
        until_interrupted(work(), stopping="taking snapshots for other workers", drain=drain)
    say(f"exited after finishing {counted(started.finished if started else 0, 'episode')}")


def doctor(lab: o.Lab = o.DEFAULT_LAB, output: o.Output = o.Format.TABLE) -> None:
    """Check this machine and the lab.

    If the lab's `checkpoint` file is lost, readers refuse the lab. `resume` then logs the loss and
    signs a new one, and `verify` reports it from then on. If `judge.key` is lost, the lab can only
    be read.

    nats-server cuts a damaged file short, so such a file of events is first copied to damaged/.
    Files of blobs are not. Copy a damaged lab before you examine it.

    Examples:
      scoreledger doctor
      scoreledger doctor --lab tls://a.example:4222
    """
    from scoreledger.api.doctor import Finding, diagnose
    from scoreledger.lab.location import lab_at

    findings = list(diagnose(lab_at(lab)))
    show(Rows(Finding._fields, findings), output)
    if any(finding.status == "fail" for finding in findings):
        raise typer.Exit(1)


def trust(
    undo: Annotated[bool, typer.Option("--undo", help="Stop trusting it.")] = False,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Let a lab's projections, scorers and agents run as you.

    A lab that you create is trusted. If a lab was sent, copied, moved or restored, reading it runs
    none of its code until you trust it.

    Examples:
      scoreledger trust
      scoreledger trust --lab from-ana --undo
    """
    from scoreledger.api.trust_folder import set_trust

    root = set_trust(lab, undo=undo)
    if undo:
        say(f"{root} is no longer trusted: reading it runs none of its code")
    else:
        say(f"{root} is trusted: its projections, scorers and agents may run as you")


def gc(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SWEEP or EPISODE]...", help="Remove only their snapshots. By default, all."
        ),
    ] = None,
    keep_snapshots: Annotated[
        bool, typer.Option("--keep-snapshots", help="Remove no snapshots, only the rest.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what it would remove.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask. A script needs it.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Show what takes up a lab's space, and free some of it.

    It removes the intermediate snapshots of finished episodes, redacted bytes, blobs that a crash
    left, and cache/. It keeps logs/, work/, and all snapshots of unfinished or disputed episodes.
    Every proof stays valid. It asks first, because it cannot be undone.

    It needs the lab's key and 10 MB of free space, plus room for a copy of the events if one holds
    redacted text. It is safe to kill.

    Examples:
      scoreledger gc --dry-run
      scoreledger gc nightly --yes
      scoreledger gc --keep-snapshots
    """
    from scoreledger.api import gc as api
    from scoreledger.lab.location import lab_at
    from scoreledger.lab.space import Part

    def announce(found: api.GcResult) -> None:
        width = max(len(size(part.size)) for part in found.parts)
        lines = [(one.part, size(one.size).rjust(width), "goes" * one.goes) for one in found.parts]
        show(Rows(Part._fields, found.parts), output, for_people=Rows(("part", "size", ""), lines))
        if found.snapshots:
            snapshots = counted(sum(found.snapshots.values()), "intermediate snapshot")
            episodes = counted(len(found.snapshots), "finished episode")
            say(f"{snapshots} of {episodes} could then no longer be read or forked")
        if freed := found.size_before - found.size_after:
            say(f"this would free {size(freed)} of {size(found.size_before)}")

    def confirm() -> bool:
        if yes:
            return True
        if not can_ask():
            raise InputError("nothing was removed, since that cannot be undone: add --yes")
        return says_yes("Remove it? This cannot be undone.")

    result = api.gc(
        lab_at(lab),
        names or (),
        keep_snapshots=keep_snapshots,
        dry_run=dry_run,
        announce=announce,
        confirm=confirm,
        warn=warn,
    )
    if not (result.snapshots or any(part.goes for part in result.parts)):
        say(f"there is nothing to remove from its {size(result.size_before)}")
    elif result.is_done:
        say(f"the lab went from {size(result.size_before)} to {size(result.size_after)}")
    else:
        say("nothing was removed")
