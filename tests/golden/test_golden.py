"""What was stored in any format opens, whole, in this release. The labs' keys guard nothing."""

import json

import pytest

from scoreledger.api.verify import open_source
from tests.support.bundles import by_the_example, verify
from tests.support.golden import GOLDEN, unpack_lab

pytestmark = pytest.mark.parametrize(
    "golden", sorted(GOLDEN.glob("format-*")), ids=lambda folder: folder.name
)


def test_its_bundles_verify_and_their_scores_are_recomputed(project, golden):
    published = golden / "published.txt"
    source = open_source(golden / "sweep.zip", str(published), published)
    assert len(verify(source.place, source.key, *source.published).replay.state.episodes) == 2
    assert by_the_example(source.place, source.key)
    assert by_the_example(golden / "lab.zip", source.key)
    trust = ("--key", published, "--checkpoint", published, "--unsafe-no-sandbox")
    grades = [
        row
        for row in project.rows("audit", golden / "lab.zip", *trust, code=3)
        if row["kind"] == "grade"
    ]
    assert [row["result"] for row in grades] == [
        *["matches"] * 5,
        "simulated",
        "reported",
        "imported",
        "not recomputed",  # one is unfinished
    ]


def test_its_lab_has_the_same_tables_and_grows(project, golden):
    unpack_lab(project, golden, trusted=False)
    tables = json.loads((golden / "tables.json").read_text())
    # Values that the release which wrote the lab got wrong. CHANGELOG.md lists the reasons.
    corrections = golden / "corrected-episodes.json"
    corrected = json.loads(corrections.read_text()) if corrections.exists() else {}
    tables["episodes"] = [row | corrected.get(row["episode_id"], {}) for row in tables["episodes"]]
    for table, expected in tables.items():
        columns = ", ".join(expected[0]) if expected else "*"
        rows = project.rows("sql", f"SELECT {columns} FROM {table}")
        assert rows == expected, table
    project.cli("run", "circle-packing", "--fake")
    grown = open_source(project.lab, str(published := golden / "published.txt"), published)
    assert len(verify(project.lab, grown.key, *grown.published).replay.state.episodes) == 10
