"""Narrows a projection that may have read more than the selected episodes' tables.

With `--sweep`, `--tag` or `--as-of`, a projection sees only that part of the log. If it also reads
something else:

- SQL that reads a file keeps the rows whose `episode_id` is selected. Without that column,
  `--sweep` and `--tag` skip the projection, with a warning.
- Python that opens a lab is skipped, with a warning.
- Python that reads a file or runs a program is not detected. Rows with another episode's
  `episode_id` are dropped.
"""

from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.ledger.sql import identifier
from scoreledger.projections.tables.lazy_tables import Catalog


def keep_selected_rows(
    catalog: Catalog, schema: str, name: str, path: Path, *, reads_files: bool
) -> None:
    """Drops a projection that is known to read files, unless each row names its episode."""
    connection, table = catalog.connection, f"{schema}.{identifier(name)}"
    selected = f"SELECT episode_id FROM {schema}.episodes"
    if "episode_id" in map(str.lower, connection.sql(f"FROM {table}").columns):
        others = f"episode_id::VARCHAR IN (SELECT episode_id FROM main.episodes EXCEPT {selected})"
        if reads_files:
            others = f"episode_id IS NULL OR episode_id::VARCHAR NOT IN ({selected})"
        connection.execute(catalog.prepare(f"DELETE FROM {table} WHERE {others}"))
    elif reads_files:
        connection.execute(f"DROP TABLE {table}")
        raise InputError(
            f"{path} reads a file, so it cannot be narrowed to some episodes: read the file in a "
            "projection of its own that has a column episode_id, and select from that"
        )
