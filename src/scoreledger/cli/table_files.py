"""Writes a lab's tables as Parquet files, or as CSV files for a spreadsheet."""

import tempfile
from pathlib import Path

from scoreledger.api.tables import open_database
from scoreledger.cli.render.formats import write_spreadsheet
from scoreledger.cli.render.output import say
from scoreledger.cli.secret_check import check_episodes
from scoreledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_episodes
from scoreledger.ledger.sql import literal
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables.schema import TABLES
from scoreledger.text import counted


def export_tables(
    lab: str,
    names: list[str],
    output: Path,
    suffix: str,
    as_of: str | None,
    reward: str | None,
    allowed: set[str],
) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} exists: name a new folder, which gets a file for each table")
    database = open_database(lab, as_of, reward=reward, for_others=True)
    chosen = {id_ for name in names for id_ in find_episodes(database.state, name)}
    selection = Selection(chosen if names else None)
    check_episodes(lab, selection.episodes, allowed)
    custom = database.narrowed(selection)
    tables = [*TABLES, *filter(custom.make, custom.names)]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as scratch:
            (draft := Path(scratch, "tables").absolute()).mkdir()
            for table in tables:
                query, path = custom.query(table), draft / f"{table}.{suffix}"
                if suffix == "csv":
                    write_spreadsheet(database.rows(query), path)
                else:
                    database.rows(f"COPY ({query}) TO {literal(path)} (FORMAT parquet)")
            draft.replace(output)
    except OSError as error:
        raise InputError(f"cannot write to {output}: {error.strerror}") from error
    for problem in custom.problems.values():
        say(f"warning: {problem}")
    say(f"wrote {counted(len(tables), 'table')} to {output}")
