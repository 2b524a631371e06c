"""A query that does not fit in memory goes on, in a folder that nobody else can read."""

import asyncio
import gc
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from scoreledger.lab.reader import Source
from scoreledger.ledger.sql import confine, connect, literal
from scoreledger.projections.database import Database
from scoreledger.projections.metrics import engine
from scoreledger.projections.tables import parquet_files, schema
from scoreledger.projections.tables.lazy_tables import Catalog
from scoreledger.projections.tables.schema import TABLES
from tests.support.golden import unpack_lab

SMALL = "SET memory_limit = '40MB'; SET threads = 1;"
LARGE = "CREATE TABLE large AS SELECT md5(i::VARCHAR) FROM range(1500000) AS t(i);"
FOLDER = "SELECT current_setting('temp_directory')"


@pytest.mark.parametrize("is_confined", [False, True])
def test_a_connection_spills_to_a_private_folder_that_goes_with_it(is_confined):
    connection = connect()
    connection.execute(SMALL)
    if is_confined:
        confine(connection)
    connection.execute(LARGE)
    folder = Path(connection.execute(FOLDER).fetchall()[0][0])
    assert any(folder.iterdir()) and folder.stat().st_mode & 0o077 == 0
    del connection
    gc.collect()
    assert not folder.exists()


def test_the_metrics_have_such_a_folder_too():
    assert Path(engine.run(FOLDER).iloc[0, 0]).name.startswith("scoreledger-sql-")


def test_sql_answers_a_large_query_and_leaves_nothing(project):
    project.cli("run", "circle-packing", "--fake")
    (temporary := project.root / "temporary").mkdir()
    query = f"{SMALL} {LARGE} SELECT count(*) AS n FROM large"
    command = [sys.executable, "-m", "scoreledger", "sql", query, "--format", "csv"]
    env = project.env | {"TMPDIR": str(temporary)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["n", "1500000"], done.stderr
    assert os.listdir(temporary) == []


def test_a_table_whose_values_outgrow_the_memory_limit_is_still_written(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_files, "_MEMORY_LIMIT", "4MB")
    catalog = Catalog(connect(is_small=True))
    long_values = "SELECT repeat(i::VARCHAR, 1000000) AS text FROM range(9) AS t(i) ORDER BY text"
    catalog.add("wide", {"texts": long_values}, computed_once=True)
    parquet_files.write_parquet(catalog, "FROM wide.texts", path := tmp_path / "texts.parquet")
    written = catalog.connection.execute(f"SELECT sum(length(text)) FROM {literal(path)}")
    assert written.fetchall() == [(9_000_000,)]


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, {"for_others": True, "as_of": datetime.now(UTC)}])
def test_a_long_log_with_no_cache_has_its_tables_in_files(project, monkeypatch, options):
    unpack_lab(project, trusted=False)
    (temporary := project.root / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def read():
        database = asyncio.run(Database.of(Source.at(project.lab), **options))
        tables = {name: database.rows(f"FROM {name}") for name in TABLES}
        return tables, any(temporary.glob("*/*.parquet"))

    in_memory, _ = read()
    monkeypatch.setattr(schema, "WORTH_CACHING", 0)
    assert read() == (in_memory, True)
    gc.collect()
    assert os.listdir(temporary) == []
