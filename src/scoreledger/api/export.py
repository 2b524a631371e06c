"""Writes a lab's results for others: as a bundle, as Harbor jobs, or as files of tables.

Each is checked for secrets first, and appears whole or not at all.
"""

import asyncio
import csv
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from scoreledger.api.open_tables import When, open_database
from scoreledger.api.partial_bundle import Selection, draft_part, events_covered
from scoreledger.api.published_projections import chosen_projections
from scoreledger.api.secret_check import SecretCheck, check_episodes, parse_secret_ids
from scoreledger.api.verify import short_ids
from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.judge import protocol as p
from scoreledger.lab.export import BundleOptions, Draft, draft_whole_lab
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab, lab_at
from scoreledger.lab.reader import Source, read_lab
from scoreledger.lab.services import store_in_use
from scoreledger.ledger.bundle.contents import CONTENTS, decode_contents, other_attempts
from scoreledger.ledger.bundle.reader import open_archive
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import (
    episodes_of_sweeps,
    find_episode,
    find_episodes,
    find_sweeps,
    names_an_episode,
    short,
)
from scoreledger.ledger.fold.sweep_membership import sweep_names
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.secret_detection import scanner
from scoreledger.projections.query_result import Rows
from scoreledger.runner.lab_session import ask_judge, cluster_status
from scoreledger.runner.planning.from_log import episodes_left
from scoreledger.text import counted, listed, spreadsheet_cell

_TARGETS = ("bundle", "harbor", "parquet", "csv")
# Text that a spreadsheet would turn into a number, a date, a time or a truth value.
_CONVERTIBLE = re.compile(
    r"(?i)[\s($€£]*[.,]?\d[\d\s.,:/%)-]*(e[+-]?\d+|[ap]m|t[\d:.]+z?)?\s*|\s*(true|false)\s*|#.*"
    r"|(?=.*\d)[\d ,/-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\d ,/-]*"
)


@dataclass(frozen=True)
class ExportResult:
    path: Path
    episodes: int
    summary: list[str] = field(repr=False)  # for people: what it holds, and what it lacks


def export(
    lab: str,
    path: Path,
    names: Sequence[str] = (),
    *,
    to: str = "bundle",
    reveal: bool = False,
    backup: bool = False,
    projections: Sequence[str] = (),
    allow: Iterable[str] = (),
    reward: str | None = None,
    as_of: When = None,
    warn: Callable[[str], None] = lambda _: None,
) -> ExportResult:
    """`names` are sweeps and episodes: by default, the whole lab.

    `lab` is a location, since tables can also be exported from a bundle. A secret whose id is not
    in `allow` raises SecretsFoundError. A bundle carries only the `projections` that are named.
    """
    allowed = parse_secret_ids(allow, "--allow")
    if (target := str(to).lower()) not in _TARGETS:
        raise InputError(f"--to takes one of {', '.join(_TARGETS)}, and not {to!r}")
    if target != "bundle" and (reveal or backup or projections):
        raise InputError("--reveal, --backup and --projection are for bundles: leave out --to")
    if backup and (names or reveal):
        raise InputError("a --backup is of the whole lab, and reveals nothing: give it alone")
    if target in ("parquet", "csv"):
        return _export_tables(lab, path, names, allowed, target, as_of, reward, warn)
    if as_of or reward:
        flag = "--as-of" if as_of else "--reward"
        raise InputError(f"{flag} is for tables: add --to parquet or --to csv")
    if target == "harbor":
        return _export_jobs(lab, path, names, allowed)
    return _export_bundle(
        lab, path, names, projections, allowed, warn, reveal=reveal, backup=backup
    )


def _export_bundle(
    lab: str,
    path: Path,
    names: Sequence[str],
    projections: Sequence[str],
    allowed: set[str],
    warn: Callable[[str], None],
    *,
    reveal: bool,
    backup: bool,
) -> ExportResult:
    folder = lab_at(lab)
    check_bundle_path(path, "a backup" if backup else "a bundle for others")
    folder.must_exist()
    if not backup:
        ThreadPoolExecutor(1).submit(scanner)  # its rules load while the log is read

    async def write(file: Path) -> Draft:
        check = SecretCheck(lab, allowed)
        # A backup is private, and must not wait until something has been redacted.
        visit = (lambda *_: None) if backup else check.note
        async with (
            draft_whole_lab(folder, file, state.redacted, options, visit)
            if selection.is_whole
            else draft_part(folder, file, selection, options, visit)
        ) as draft:
            if not backup:
                await check.finish(draft.replay)
            return draft

    with store_in_use(folder), tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        state = (replay := read_lab(folder)).state
        selection = _select(state, names)
        held = None if selection.is_whole else selection.held(state)
        to_reveal = _trees_to_reveal(state, held) if reveal else set()
        queries, left_out = chosen_projections(lab, projections, held)
        options = BundleOptions(with_hidden=reveal or backup, backup=backup, projections=queries)
        _cover_by_checkpoint(folder, replay, selection, warn)
        file = Path(scratch, path.name)
        if to_reveal:
            # A reveal cannot be taken back, so it is logged only once a first draft has passed.
            asyncio.run(write(file))
            file.unlink()
            ask_judge(folder, [p.Reveal(sorted(to_reveal))])
        draft = asyncio.run(write(file))
        file.replace(path)
        remarks = [] if backup else list(_bundle_remarks(draft, state, selection, warn))
    specs = draft.replay.state.specs
    size = f"{path.stat().st_size / 1e6:,.2f} MB"
    summary = [f"wrote {counted(len(specs), 'episode')} to {path} ({size})"]
    if queries:
        scope = "" if selection.is_whole else ", and covers only the bundle's episodes"
        summary.append(f"it carries the SQL of {', '.join(queries)}, which is not signed{scope}")
    if left_out:
        summary.append(
            f"it leaves out these projections: {', '.join(left_out)}. "
            "--projection NAME adds one in SQL"
        )
    if backup:
        key = "a judge's judge.key" if isinstance(folder, RemoteLab) else folder.private_key
        summary.append(f"it holds hidden data, but not the private key: keep {key} safe too")
    else:
        command = f"scoreledger audit {shlex.quote(str(path))} --key {replay.keys[-1]}"
        summary += remarks
        summary.append(f"anyone can check it with: {command}")
        if any(spec.evidence == "imported" for spec in specs.values()):
            summary.append("that checks its signatures, but cannot prove an imported score")
    return ExportResult(path, len(specs), summary)


def _select(state: LabState, names: Sequence[str]) -> Selection:
    episodes = [name for name in names if names_an_episode(state, name)]
    return Selection(
        {id_ for name in names if name not in episodes for id_ in find_sweeps(state, name)},
        {find_episode(state, name) for name in episodes},
    )


def _cover_by_checkpoint(
    folder: LabFolder, replay: Replay, selection: Selection, warn: Callable[[str], None]
) -> None:
    """A whole bundle ends at the lab's checkpoint, and a partial one at the last on the log."""
    covered = replay.anchor.checkpoint.size
    if not selection.is_whole:
        covered = asyncio.run(events_covered(folder, replay))
    if (beyond := replay.events - covered) <= 0:
        return
    if _can_sign(folder):
        ask_judge(folder, [])  # which ends with a checkpoint
    else:
        warn(f"the bundle leaves out {counted(beyond, 'event')} that no checkpoint covers")


def check_bundle_path(
    path: Path, kind: Literal["a backup", "a registration", "a bundle for others"]
) -> None:
    """A bundle replaces an earlier one of its own kind, and nothing else."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"cannot write {path}: {path.parent} is no folder that you can write in")
    if not path.exists():
        return
    try:
        with open_archive(path) as archive:
            earlier = decode_contents(archive.read(CONTENTS))
    except ScoreledgerError as error:
        raise InputError(f"{path} exists and is no bundle: name a new file") from error
    found = "a backup" if earlier.backup else "a bundle for others"
    if earlier.excerpt and earlier.excerpt.registration:
        found = "a registration"
    if found != kind:
        why = ", and a backup is private" if kind == "a backup" else ""
        raise InputError(f"{path} is {found}{why}: name another file")


def _trees_to_reveal(state: LabState, episodes: Collection[str] | None) -> set[str]:
    """The hidden data of the bundle's episodes and of their regrades, unless it is revealed."""
    held = episodes or state.specs.keys()
    regrades = [
        one for id_ in held for try_ in state.episodes[id_].tries for one in try_.regradings
    ]
    named = [state.specs[id_].hidden_tree for id_ in held]
    named += [one.start.hidden_tree for one in regrades]
    trees = set(filter(None, named)) - state.revealed.keys()
    for sweep in state.sweeps.values():
        for id_ in episodes_left(state, sweep, with_cancelled=False):
            if sweep.specs[id_].hidden_tree in trees:
                raise InputError(
                    f"the sweep {sweep.plan.name} is not sealed, and its episode {short(id_)} "
                    "is yet to be graded on that hidden data: resume or cancel it first"
                )
    return trees


def _can_sign(lab: LabFolder) -> bool:
    if isinstance(lab, RemoteLab):
        return cluster_status(lab) is not None
    return lab.private_key.exists()


def _bundle_remarks(
    draft: Draft, lab: LabState, selection: Selection, warn: Callable[[str], None]
) -> Iterator[str]:
    """What the bundle lacks, and what it shows beyond what was asked for."""
    if draft.has_withheld:
        yield (
            "hidden data is withheld, so scores that rest on it cannot be recomputed: see --reveal"
        )
    if selection.is_whole:
        return
    state = draft.replay.state
    name_of = sweep_names(state) | sweep_names(lab)
    if left_out := other_attempts(state, state.specs):
        which = f"{counted(len(left_out), 'other attempt')} ({short_ids(left_out)})"
        warn(f"the bundle leaves out {which}, and `verify` will say so")
    attempts = {*state.specs, *left_out}
    asked_for, related, format_1 = set(), set(), set()
    for id_, sweep in state.sweeps.items():
        if id_ in selection.sweeps or sweep.specs.keys() & selection.episodes:
            asked_for.add(name_of[id_])
        if not attempts.isdisjoint(sweep.specs):
            related.add(name_of[id_])
        if sweep.is_format_1 and not attempts.issuperset(sweep.specs):
            format_1.add(name_of[id_])
    if related - asked_for:
        yield (
            "it also shows attempts at the same thing, with their tags and their sweeps' names, "
            f"from: {listed(sorted(related - asked_for))}"
        )
    if format_1:
        yield (
            "plans that an earlier release logged cannot be withheld, so it also shows the "
            f"tasks, agents and tags of these sweeps: {listed(sorted(format_1))}"
        )


def _export_jobs(lab: str, path: Path, names: Sequence[str], allowed: set[str]) -> ExportResult:
    from scoreledger.runner.exchange.harbor_export import export_jobs

    state = read_lab(folder := lab_at(lab)).state
    sweeps = [id_ for name in names for id_ in find_sweeps(state, name)] or list(state.sweeps)
    finished = {id_ for id_ in episodes_of_sweeps(state, sweeps) if state.episodes[id_].is_sealed}

    async def write() -> list[int]:
        check = SecretCheck(lab, allowed, episodes=finished, trees=["session_tree"])
        async with Source(folder).replay(check.note) as replay:
            await check.finish(replay)
            try:
                # By the earlier state, since an episode that has ended since was not checked.
                jobs = await export_jobs(replace(replay, state=state), sweeps, path)
            except OSError as error:
                raise InputError(f"cannot write to {path}: {error.strerror}") from error
            return [job.stats.n_completed_trials for job in jobs]

    if not (sizes := asyncio.run(write())):
        raise InputError("no episode has finished, so there is nothing to export")
    written = f"{counted(sum(sizes), 'trial')} in {counted(len(sizes), 'job')}"
    command = f"harbor view {shlex.quote(str(path))}"
    return ExportResult(path, sum(sizes), [f"wrote {written}; see them with: {command}"])


def _export_tables(
    lab: str,
    path: Path,
    names: Sequence[str],
    allowed: set[str],
    suffix: str,
    as_of: When,
    reward: str | None,
    warn: Callable[[str], None],
) -> ExportResult:
    from scoreledger.ledger.sql import literal
    from scoreledger.projections.selection import Selection
    from scoreledger.projections.tables.schema import TABLES

    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists: name a new folder, which gets a file for each table")
    database = open_database(lab, as_of, reward=reward, for_others=True, warn=warn)
    chosen = {id_ for name in names for id_ in find_episodes(database.state, name)}
    selection = Selection(chosen if names else None)
    check_episodes(lab, selection.episodes, allowed)
    custom = database.narrowed(selection)
    tables = [*TABLES, *filter(custom.make, custom.unasked)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            (draft := Path(scratch, "tables").absolute()).mkdir()
            for table in tables:
                query, file = custom.query(table), draft / f"{table}.{suffix}"
                if suffix == "csv":
                    _write_spreadsheet(database.rows(query), file)
                else:
                    database.rows(f"COPY ({query}) TO {literal(file)} (FORMAT parquet)")
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from error
    for problem in custom.problems.values():
        warn(problem)
    if bundled := ", ".join(custom.bundled):
        warn(f"the bundle's projections are left out, since they run only by name: {bundled}")
    episodes = len(chosen if names else database.state.episodes)
    return ExportResult(path, episodes, [f"wrote {counted(len(tables), 'table')} to {path}"])


def _write_spreadsheet(rows: Rows, path: Path) -> None:
    """With a byte order mark, or Excel would not take it for UTF-8."""

    def kept_as_text(value: object) -> object:
        is_convertible = isinstance(value, str) and _CONVERTIBLE.fullmatch(value)
        return spreadsheet_cell(f"'{value}" if is_convertible else value)

    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(kept_as_text, row) for row in [rows.columns, *rows.values])
