"""Writes a bundle, and says what is in it."""

import asyncio
import os
import shlex
import tempfile
from pathlib import Path

from scoreledger.cli.render.output import say
from scoreledger.cli.render.verification import ids
from scoreledger.cli.secret_check import check_bundle
from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.judge import protocol as p
from scoreledger.lab.export import Selection, Written, write_bundle
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab, lab_at
from scoreledger.lab.reader import read_lab
from scoreledger.ledger.bundle.contents import CONTENTS, decode_contents
from scoreledger.ledger.bundle.reader import open_archive
from scoreledger.ledger.bundle.scope import format_1_sweeps, other_attempts, sweeps_with_attempts
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode, find_sweeps, names_an_episode, short
from scoreledger.ledger.fold.sweep_groups import sweep_names
from scoreledger.runner.lab_session import ask_judge, staff_of
from scoreledger.runner.planning.from_log import episodes_left
from scoreledger.text import counted, listed


def export_bundle(
    lab: str, names: list[str], path: Path, allowed: set[str], *, reveal: bool, backup: bool
) -> None:
    folder = lab_at(lab)
    _check_output(path, backup=backup)
    replay = read_lab(folder)
    state, unsigned = replay.state, replay.events - replay.anchor.checkpoint.size
    selection = Selection(
        {id_ for n in names if not names_an_episode(state, n) for id_ in find_sweeps(state, n)},
        {find_episode(state, name) for name in names if names_an_episode(state, name)},
    )
    if reveal and (trees := _to_reveal(state, selection) - state.revealed.keys()):
        ask_judge(folder, [p.Reveal(sorted(trees))])
    elif unsigned and _can_be_signed(folder):
        ask_judge(folder, [])
    elif unsigned:
        say(f"warning: it leaves out {counted(unsigned, 'event')} that no checkpoint covers")

    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch, path.name)
        written = asyncio.run(write_bundle(folder, draft, selection, reveal=reveal, backup=backup))
        if not backup:  # which is private, and must not wait until something is destroyed
            check_bundle(lab, draft, allowed)
        draft.replace(path)
    size = f"{path.stat().st_size / 1e6:,.2f} MB"
    say(f"wrote {counted(len(written.episodes), 'episode')} to {path} ({size})")
    if backup:
        key = "a judge's judge.key" if isinstance(folder, RemoteLab) else folder.private_key
        say(f"it holds hidden data, but not the private key: keep {key} safe too")
        return
    if written.walked.withheld:
        say("hidden data is withheld, so scores that rest on it cannot be recomputed: see --reveal")
    if others := other_attempts(written.state, written.episodes):
        left_out = f"{counted(len(others), 'other attempt')} ({ids(others)})"
        say(f"warning: it leaves out {left_out}, and `verify` will say so")
    if names:
        _say_what_else_it_shows(written, selection)
    command = f"scoreledger audit {shlex.quote(str(path))} --key {replay.keys[-1]}"
    say(f"anyone can check it with: {command}")


def _say_what_else_it_shows(written: Written, selection: Selection) -> None:
    state, names = written.state, sweep_names(written.state)

    asked_for = {names[id_] for id_ in selection.sweeps}
    asked_for |= {
        names[id_] for id_, one in state.sweeps.items() if one.specs.keys() & selection.episodes
    }
    if alike := {names[id_] for id_ in sweeps_with_attempts(state, written.episodes)} - asked_for:
        say(
            "it also shows attempts at the same thing, with their tags and their sweeps' names, "
            f"from: {listed(sorted(alike))}"
        )
    if earlier := sorted({names[id_] for id_ in format_1_sweeps(state, written.episodes)}):
        say(
            "plans that an earlier release logged cannot be withheld, so it also shows the "
            f"tasks, agents and tags of these sweeps: {listed(earlier)}"
        )


def _can_be_signed(lab: LabFolder) -> bool:
    return staff_of(lab) is not None if isinstance(lab, RemoteLab) else lab.private_key.exists()


def _check_output(path: Path, *, backup: bool) -> None:
    """It replaces an earlier bundle of its own kind, and nothing else."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"cannot write {path}: {path.parent} is no folder that you can write in")
    if not path.exists():
        return
    try:
        with open_archive(path) as earlier:
            was_backup = decode_contents(earlier.read(CONTENTS)).backup
    except ScoreledgerError as error:
        raise InputError(f"{path} exists and is no bundle: name a new file") from error
    if was_backup != backup:
        what = "a backup" if was_backup else "a bundle for others, and a backup is private"
        raise InputError(f"{path} is {what}: name another file")


def _to_reveal(state: LabState, selection: Selection) -> set[str]:
    held = selection.held(state) or state.specs.keys()
    regrades = [
        one for id_ in held for try_ in state.episodes[id_].tries for one in try_.regradings
    ]
    named = [state.specs[id_].hidden_tree for id_ in held]
    trees = set(filter(None, named + [one.start.hidden_tree for one in regrades]))
    for sweep in state.sweeps.values():
        for id_ in episodes_left(state, sweep, with_cancelled=False):
            if sweep.specs[id_].hidden_tree in trees - state.revealed.keys():
                raise InputError(
                    f"the sweep {sweep.plan.name} is not sealed, and its episode {short(id_)} "
                    "is yet to be graded on that hidden data: resume or cancel it first"
                )
    return trees
