"""Commands that prove: key, checkpoint, verify and audit."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.text import printable

Key = Annotated[
    str | None,
    typer.Option("--key", metavar="KEY", help="The public key that you trust, or its file."),
]
Checkpoint = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="FILE", help="A published one that the log must extend."),
]


def key(
    rotate: Annotated[
        bool, typer.Option("--rotate", help="First replace it by a new one. Both sign for that.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Print the lab's public key.

    Examples:
      scoreledger key > lab.key
      scoreledger key --rotate
    """
    from scoreledger.lab.judge_process import rotate_key
    from scoreledger.lab.location import lab_at
    from scoreledger.lab.pinned_keys import public_key_of

    folder = lab_at(lab)
    folder.must_exist()
    if rotate:
        rotate_key(folder)
        say(f"the key is rotated: publish the new one, and back up {folder.private_key}")
    print(public_key_of(folder))


def checkpoint(lab: o.Lab = o.DEFAULT_LAB) -> None:
    """Print a signed root of the log. Publish it in a paper or a commit.

    Examples:
      scoreledger checkpoint > lab.checkpoint
    """
    import sys

    from scoreledger.judge import protocol as p
    from scoreledger.lab.location import lab_at
    from scoreledger.runner.lab_session import ask_judge

    folder = lab_at(lab)
    is_new = not folder.exists()
    [reply] = ask_judge(folder, [p.Publish()])
    assert isinstance(reply, p.Published)
    if is_new:
        say(f"there was no lab at {folder.root}, so this is the checkpoint of a new one")
    sys.stdout.buffer.write(reply.text.encode())
    sys.stdout.flush()


def verify(
    bundle: Annotated[
        Path | None, typer.Argument(metavar="[BUNDLE]", help="By default, the lab.")
    ] = None,
    trusted: Key = None,
    published: Checkpoint = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Check every signature, chain, rule and stored file. It runs no scorer.

    Examples:
      scoreledger verify
      scoreledger verify scores.zip --key lab.key --checkpoint lab.checkpoint
    """
    import asyncio

    from scoreledger.api.verify import open_source
    from scoreledger.cli.render.verification import labelled, verification_lines
    from scoreledger.errors import InputError
    from scoreledger.lab.verify import verified

    if bundle and not bundle.exists():
        raise InputError(f"there is no file {bundle}: name a bundle that `export` wrote")
    source = open_source(bundle or lab, trusted, published)

    async def check() -> None:
        async with verified(source, needs_scorers=False) as found:
            for line in verification_lines(source, found):
                print(printable(labelled(line)))
        print(labelled(("scores", "none was recomputed: `audit` does that")))

    asyncio.run(check())


def audit(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[BUNDLE, SWEEP or EPISODE]",
            help="By default, the whole lab. For a part of a bundle, give the bundle as --lab.",
        ),
    ] = None,
    trusted: Key = None,
    published: Checkpoint = None,
    allow_network: Annotated[
        bool,
        typer.Option(
            "--allow-network", help="Let a bundle's verifiers and Docker builds use the network."
        ),
    ] = False,
    unsafe_no_sandbox: Annotated[
        bool, typer.Option("--unsafe-no-sandbox", help="Run the log's code as you.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Verify, and recompute every score. Exits with 0 if all match, 1 on a mismatch, else 3.

    Examples:
      scoreledger audit 5d6708cc
      scoreledger audit scores.zip --key lab.key --checkpoint lab.checkpoint
    """
    import asyncio
    import os

    from scoreledger.api.verify import open_source
    from scoreledger.cli.auditing import Permissions, run_audit

    is_bundle = target and (os.path.isfile(target) or target.lower().endswith(".zip"))
    source = open_source(target if target and is_bundle else lab, trusted, published)
    permissions = Permissions(allow_network, unsafe_no_sandbox)
    outcome = asyncio.run(run_audit(source, None if is_bundle else target, permissions, output))
    raise typer.Exit(outcome.value)
