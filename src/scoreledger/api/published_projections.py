"""The projections that a bundle is to carry, and how its reader recomputes them.

A bundle carries only the projections that you name with `--projection`. `export` tries each as its
reader would, and checks it for secrets. It refuses Python, and SQL that reads a file, a projection
that you did not name, or a table that your own rules change.

`sql --lab BUNDLE` prints the SQL. It runs with no access to files or the network, and only when a
query, `--kind` or a link in `view` names it. It then has no time limit. A built-in table or an
installed projection of the same name takes its place. In a partial bundle, it sees only that
bundle's episodes.

`import` does not copy projections into a restored lab, so keep `projections/` beside a backup.
"""

import shlex
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from scoreledger.api.open_tables import open_database
from scoreledger.errors import InputError, did_you_mean
from scoreledger.lab.location import lab_at
from scoreledger.ledger.bundle.contents import MAX_PROJECTIONS

if TYPE_CHECKING:
    from scoreledger.api.reports import Report


def chosen_projections(
    lab: str, given: Sequence[str], episodes: Collection[str] | None
) -> tuple[dict[str, str], list[str]]:
    """The SQL of the `given` ones by name, and the names of the others.

    Each is tried on the bundle's `episodes`, as its reader would run it.
    """
    folder = lab_at(lab).projections
    if not (given or any(folder.glob("*"))):
        return {}, []
    from scoreledger.ledger.sql import connect
    from scoreledger.projections.custom.tables import CustomTables
    from scoreledger.projections.selection import Selection
    from scoreledger.projections.tables.lazy_tables import Catalog

    with connect(is_small=True) as connection:
        files = CustomTables(folder, Catalog(connection)).files
    if not (names := sorted({one.strip().lower().removesuffix(".sql") for one in given})):
        return {}, sorted(files)
    if unknown := [name for name in names if name not in files]:
        known = f"choose from {', '.join(sorted(files))}" if files else f"there is none in {folder}"
        raise InputError(f"no projection {unknown[0]!r}: {did_you_mean(unknown[0], files, known)}")
    if len(names) > MAX_PROJECTIONS:
        raise InputError(f"a bundle carries at most {MAX_PROJECTIONS} projections: name fewer")
    database = open_database(lab, for_others=True, warn=lambda _: None)
    texts, refused = database.publishable(names, Selection(episodes))
    if refused:
        name, why = next(iter(refused.items()))
        raise InputError(f"a bundle cannot carry {name}: {why}")
    return texts, sorted(files.keys() - texts.keys())


def recompute_commands(
    report: "Report", tags: Sequence[str], bundle: str, names: Sequence[str], checkpoint_file: str
) -> str:
    """They give the rows that the report has of those projections. `bundle` is quoted already."""
    as_of = report.database.as_of
    moment = as_of.isoformat() if isinstance(as_of, datetime) else as_of and checkpoint_file
    options = [("sweep", report.selection.sweep), *(("tag", tag) for tag in tags)]
    options += [("reward", report.database.reward), ("as-of", moment)]
    scope = "".join(f" --{flag} {shlex.quote(value)}" for flag, value in options if value)
    lines = [f"scoreledger report --lab {bundle}{scope} --kind {shlex.quote(one)}" for one in names]
    return "\n".join([*lines, f"scoreledger sql --lab {bundle}"] if lines else [])
