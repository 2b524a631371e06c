"""The commands that prove: key, checkpoint, register, verify and audit."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn
from scoreledger.errors import InputError

_NOT_PROVED = 3
_AUDIT_EXIT_CODES = {"proved": 0, "mismatch": 1, "not proved": _NOT_PROVED}

_Timestamps = Annotated[
    list[str] | None,
    typer.Option("--timestamp", metavar="URL", help="Get a receipt from this RFC 3161 authority."),
]
_Witnesses = Annotated[
    list[str] | None,
    typer.Option(
        "--witness", metavar="URL", help="A C2SP witness to ask, without /add-checkpoint."
    ),
]
_TimestampRoots = Annotated[
    list[Path] | None,
    typer.Option("--timestamp-root", metavar="PEM", help="A trusted authority's root certificate."),
]
_WitnessKeys = Annotated[
    list[str] | None,
    typer.Option(
        "--witness-key", metavar="VKEY", help="A witness's key that you trust, or its file."
    ),
]


def key(
    rotate: Annotated[
        bool, typer.Option("--rotate", help="First replace the key with a new one.")
    ] = False,
    vkey: Annotated[
        bool, typer.Option("--vkey", help="Print it in the form that a witness needs.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Print the lab's public key.

    --rotate needs an idle lab. Both keys sign the change, so --key then accepts either.

    Examples:
      scoreledger key > lab.pub
      scoreledger key --vkey
      scoreledger key --rotate
    """
    from scoreledger.api.publish import public_key
    from scoreledger.lab.location import lab_at

    in_force = public_key(folder := lab_at(lab), warn, rotate=rotate, vkey=vkey)
    if rotate:
        say(f"the key is rotated: publish the new one, and back up {folder.private_key}")
    print(in_force)


def checkpoint(
    timestamp: _Timestamps = None, witness: _Witnesses = None, lab: o.Lab = o.DEFAULT_LAB
) -> None:
    """Print a signed hash of the whole log, to publish in a paper or a commit.

    It works before a lab's first run, and during a sweep. If you publish one before a sweep ends,
    it commits you to every attempt in that plan.

    Examples:
      scoreledger checkpoint > lab.checkpoint
      scoreledger checkpoint --witness https://witness.example.org
    """
    from scoreledger.api.publish import publish_checkpoint
    from scoreledger.lab.location import lab_at

    text = publish_checkpoint(lab_at(lab), warn, timestamp or (), witness or ())
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def register(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sweep, or a Harbor job config.")],
    timestamp: _Timestamps = None,
    witness: _Witnesses = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", metavar="FILE", help="By default, NAME.registration.zip."),
    ] = None,
    env: o.Env = None,
    local: o.Local = False,
    fake: o.Fake = False,
    concurrent: o.Concurrent = None,
    max_retries: o.MaxRetries = None,
    rules: o.Rules = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Get an outside receipt for a sweep's plan, before it runs.

    Then run it with `sweep`, the same file and the same options.

    Examples:
      scoreledger register sweep.toml --timestamp https://tsa.example.org
      scoreledger register sweep.toml --witness https://witness.example.org
    """
    import asyncio

    from scoreledger.api import register as api
    from scoreledger.api.leaderboard.plan import check_plan
    from scoreledger.api.plans import plan_sweep
    from scoreledger.lab.location import lab_at
    from scoreledger.runner.executors.selection import ExecutorChoice
    from scoreledger.runner.receipts.parties import parse_parties

    parties, choice = (
        parse_parties(timestamp or (), witness or ()),
        ExecutorChoice(local, fake, env),
    )
    plan = plan_sweep(
        file,
        choice,
        concurrent=concurrent,
        max_retries=max_retries,
        tasks_dir=context.obj,
        warn=warn,
    )
    if rules:
        asyncio.run(check_plan(plan, rules, lab_at(lab), is_about_to_run=False))
    path = output or api.default_path(file)
    for line in asyncio.run(api.register(lab_at(lab), plan, parties, path, warn)).summary:
        say(line)


def verify(
    bundle: Annotated[
        Path | None, typer.Argument(metavar="[BUNDLE]", help="By default, the lab.")
    ] = None,
    trusted: o.Key = None,
    published: o.Checkpoint = None,
    timestamp_root: _TimestampRoots = None,
    witness_key: _WitnessKeys = None,
    every_signature: Annotated[
        bool,
        typer.Option("--every-signature", help="Also check signatures under a checkpoint. Slow."),
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Check every hash, chain, rule and stored file. It runs no scorer.

    It exits with 1 at the first fault, and names it. If you give roots or witnesses' keys, it exits
    with 3 unless they vouch for each registered sweep.

    A partial bundle can be checked only against checkpoints that `checkpoint` printed. A whole lab
    can be checked against any.

    Examples:
      scoreledger verify
      scoreledger verify scores.zip --key lab.pub --checkpoint lab.checkpoint
      scoreledger verify scores.zip --key lab.pub --timestamp-root tsa.pem
    """
    from scoreledger.api import verify as api
    from scoreledger.api.receipts import TrustedParties

    if bundle and not bundle.exists():
        raise InputError(f"there is no file {bundle}: name a bundle that `export` wrote")
    parties = TrustedParties.load(timestamp_root or (), witness_key or ())
    source = api.open_source(bundle or lab, trusted, published)
    print(result := api.verify(source, parties, every_signature))
    if result.receipts_proved is False:
        raise typer.Exit(_NOT_PROVED)


def audit(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[BUNDLE, SWEEP or EPISODE]",
            help="By default, the whole lab. For a part of a bundle, give the bundle as --lab.",
        ),
    ] = None,
    trusted: o.Key = None,
    published: o.Checkpoint = None,
    timestamp_root: _TimestampRoots = None,
    witness_key: _WitnessKeys = None,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Run each agent again on its logged replies. No model is called."
        ),
    ] = False,
    task: Annotated[
        list[str] | None,
        typer.Option(metavar="TASKS", help="Replay on your own copy of the task or benchmark."),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Replay only N episodes, drawn at random."),
    ] = None,
    concurrent: o.Concurrent = None,
    allow_network: o.AllowNetwork = False,
    unsafe_no_sandbox: Annotated[
        bool, typer.Option("--unsafe-no-sandbox", help="Run the log's code as you.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Verify the log, and recompute every score.

    It exits with 0 if every episode is finished and every score of every try and regrade is proved.
    It exits with 1 on a mismatch, and otherwise with 3, as after --sample. With JSON or CSV, the
    summary goes to stderr. --concurrent defaults to the number of cores, up to 4.

    A score matches if it is equal, or within the task's `audit_tolerance`. A null matches if the
    scorer fails in the same way. A separate Harbor verifier runs again on the trial's artifacts.
    For a bundle, that uses bubblewrap and none of the log's settings.

    Scorers run in bubblewrap, or in Docker if bubblewrap is missing or the episode ran there. A
    bundle's image is built only with --allow-network. Only --local episodes of a trusted lab need
    no sandbox.

    If a score differs, uv may download the judge's Python and wheels of the task's packages.
    `UV_OFFLINE=1` forbids that.

    To get the open digest of your own copy of a task, use `run TASK --fake --dry-run --format
    json`.

    Examples:
      scoreledger audit 5d6708cc
      scoreledger audit scores.zip --key lab.pub --checkpoint lab.checkpoint
      scoreledger audit scores.zip --replay --task my-benchmark/ --sample 20
    """
    from rich.console import Console
    from rich.progress import Progress

    from scoreledger.api import audit as api
    from scoreledger.api.receipts import TrustedParties
    from scoreledger.api.verify import open_source
    from scoreledger.cli.render.audit import print_audit

    if target and (os.path.isfile(target) or target.lower().endswith(".zip")):
        lab, target = target, None
    terminal = Console(stderr=True)
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as progress:
        bar = progress.add_task("recomputing", visible=False)
        result = api.audit(
            open_source(lab, trusted, published),
            target,
            trusted=TrustedParties.load(timestamp_root or (), witness_key or ()),
            allow_network=allow_network,
            unsafe_no_sandbox=unsafe_no_sandbox,
            replay=replay,
            tasks=task or (),
            sample=sample,
            concurrent=concurrent,
            progress=lambda doing, done, due: progress.update(
                bar, description=doing, completed=done, total=due, visible=True
            ),
            note=say,
        )
    print_audit(result, output)
    raise typer.Exit(_AUDIT_EXIT_CODES[result.outcome])
