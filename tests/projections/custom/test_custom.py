import csv
import shutil

import duckdb
import pytest

from scoreledger import InputError, Lab
from scoreledger.ledger.sql import connect
from scoreledger.projections.custom.tables import CustomTables
from scoreledger.projections.tables.lazy_tables import Catalog
from tests.support.golden import unpack_lab
from tests.support.project import REPOSITORY

BROKEN = {
    "typo.sql": ("-- é\nSELECT 1,\n  nope", "line 3: Binder Error"),
    "short.sql": ("SELECT 1\nFROM (", "line 2: Parser Error"),
    "two.sql": ("SELECT ';';\n\nDROP TABLE events;", "line 3: a projection is one query"),
    "blank.sql": ("-- nothing\n", "holds no query"),
    "reader.sql": ("FROM typo", "it reads typo, which is broken"),
    "loop.sql": ("FROM loop", "cannot be made before it"),
    "Episodes.sql": ("SELECT 1", "a built-in table has that name"),
    "syntax.py": ("def fold(events):\n    return [\n", "line 2: SyntaxError"),
    "raises.py": ("def fold(events):\n    yield {}\n    1 / 0", "line 3: ZeroDivisionError"),
    "exits.py": ("import sys\nsys.exit(3)", "line 2: SystemExit"),
    "nofold.py": ("x = 1", "needs a function fold"),
    "tuples.py": ("\ndef fold(events):\n    return [(1, 2)]", "line 2: each row must be a dict"),
}


def test_a_broken_projection_names_its_file_and_line_and_breaks_no_other(tmp_path):
    for name, (text, _) in BROKEN.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "Saved As.SQL").write_bytes(b"\xef\xbb\xbf\r\nSELECT 1 AS one; -- end\r\n\r\n")
    mixed = "def fold(events):\n    yield {'a': 1, 'b': 'x'}\n    yield {'a': 0.5, 'c': [1]}"
    (tmp_path / "mixed.py").write_text(mixed)
    connection = connect()
    tables = CustomTables(tmp_path, Catalog(connection))
    assert list(filter(tables.make, tables.names)) == ["mixed", "saved as"]
    assert connection.sql('FROM mixed, "saved as"').fetchall() == [
        (1.0, "x", None, 1),
        (0.5, None, "[1]", 1),
    ]
    for name, (_, words) in BROKEN.items():
        [problem] = [
            one for one in tables.problems.values() if one.startswith(f"{tmp_path / name}")
        ]
        assert words in problem


def test_projections_of_a_lab_and_of_a_package_work_on_past_events(project, monkeypatch):
    unpack_lab(project)
    shutil.copytree(REPOSITORY / "examples" / "projections", project.lab / "projections")
    project.write("lab/projections/broken.sql", "SELECT\n  nope FROM episodes")
    project.write(
        "site/acme_tables/areas.sql", "FROM auc('submissions') JOIN plateaus USING (episode_id)"
    )
    project.write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    project.write(
        "site/acme-1.dist-info/entry_points.txt", "[scoreledger.projections]\na = acme_tables"
    )

    report = project.cli("report")
    assert all(f"\n{name}\n" in report.out for name in ("cost_per_success", "plateaus", "tool_use"))
    assert "broken.sql, line 2" in report.err
    plateaus = project.rows("report", "--kind", "plateaus")
    bests = project.column(
        "SELECT best FROM episodes WHERE evidence = 'judged' ORDER BY started_at"
    )
    assert [row["best"] for row in plateaus] == bests

    monkeypatch.syspath_prepend(project.root / "site")
    lab = Lab(project.lab)
    assert len(lab.sql("SELECT auc AS broken FROM areas")) > 0
    [cost] = lab.sql("SELECT sum(cost_usd) FROM cost_per_success").iloc[0]
    counted = "FROM episodes WHERE status = 'finished' AND NOT excluded"
    assert [cost] == project.column(f"SELECT sum(used_cost_usd) {counted}")
    with pytest.raises(InputError, match=r"broken\.sql, line 2"):
        lab.sql("FROM broken")


def test_exported_tables_keep_tags_of_any_name_and_text_as_text(project):
    tags = {"$odd": "=1+1", "a.b/c": "007", "Seed": 1.5, "seed": {"in": [True]}, "día": "3-Mar"}
    flags = [f"--tag={name}={value}" for name, value in tags.items() if name != "seed"]
    project.cli("run", "circle-packing", "--fake", *flags, '--tag=seed={"in": [true]}')
    project.cli("export", "--to", "parquet", "--output", "out")
    project.cli("export", "--to", "csv", "--output", "sheets")
    assert "exists" in project.error("export", "--to", "csv", "--output", "out")

    stored = duckdb.connect().sql(
        f"SELECT name, text, number FROM '{project.root}/out/episode_tags.parquet'"
    )
    assert stored.fetchall() == [
        ("$odd", "=1+1", None),
        ("Seed", "1.5", 1.5),
        ("a.b/c", "007", None),
        ("día", "3-Mar", None),
        ("seed", '{"in":[true]}', None),
    ]
    sheet = (project.root / "sheets" / "episode_tags.csv").read_text("utf-8")
    assert sheet.startswith("\ufeff")
    rows = {row["name"]: row for row in csv.DictReader(sheet.splitlines())}
    assert [rows[name]["text"] for name in ("$odd", "a.b/c", "día")] == ["'=1+1", "'007", "'3-Mar"]
    assert rows["Seed"]["number"] == "1.5"
