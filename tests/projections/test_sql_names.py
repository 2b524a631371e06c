import pytest

from scoreledger.projections.database import Database
from scoreledger.projections.sql_names import names_in, tables_read


@pytest.mark.parametrize(
    ("query", "tables"),
    [
        ("select x from Log.Results join tries using (id)", ["log.results", "tries"]),
        ("FROM -- FROM no\n a /* JOIN no */ JOIN/**/b ON true", ["a", "b"]),
        ("SELECT 'FROM no', $$ JOIN no $$, 'é', \"from\" no FROM a", ["a"]),
        ('FROM "Log" . "it""s é", "a.b"', ['log.it"s é', "a.b"]),
        ("SELECT x, no FROM a AS y, b, f(no, no) GROUP BY no, no", ["a", "b", "f"]),
        ("FROM (SELECT x, no FROM a), b JOIN c ON [no, no] = (FROM d), e", [*"abcde"]),
        ("WITH x AS (FROM a), y AS (FROM b) FROM x UNION ALL SELECT no, no", ["a", "b", "x"]),
        ("CREATE TEMP TABLE no AS FROM a; COPY (FROM b) TO 'no'", ["a", "b"]),
        ("SELECT x IS DISTINCT FROM no, no FROM (a JOIN b ON x), (VALUES (1), (no))", ["a", "b"]),
        ("SELECT 1)) FROM", []),
    ],
)
def test_the_tables_that_a_query_reads(query, tables):
    assert [".".join(filter(None, table)) for table in tables_read(query)] == tables


@pytest.mark.parametrize(
    ("query", "is_named"),
    [
        ("describe EPISODES", True),
        ('FROM main."Episodes"', True),
        ("FROM pass_at_k('main.episodes')", True),
        ("FROM query($a$ FROM auc('episodes') $a$)", True),
        ("FROM query_table(e'episodes')", True),
        ('SELECT 1 AS "--" FROM episodes', True),
        ("SELECT 1 -- it's not from episodes", False),
        ("SELECT 1 /* nested /* */ episodes */", False),
        ('SELECT 1 AS "no episodes", episodes_2', False),
        ("SELECT 'never closed", False),
    ],
)
def test_a_name_counts_anywhere_but_in_a_comment(query, is_named):
    assert ("episodes" in names_in(query)) is is_named


def test_tables_and_metrics_are_made_for_a_query_in_any_style():
    database = Database.empty()
    assert database.rows('select count(*) from /**/ "Episodes", log.outcomes').values == [(0,)]
    query = """select count(*) from "Pass_At_K"($$tries$$, task := 'episode_id') -- auc"""
    assert database.rows(database.ready_for(query)).values
    macros = "SELECT function_name FROM duckdb_functions() WHERE function_name = 'auc'"
    assert not database.rows(macros).values
