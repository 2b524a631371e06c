"""The reader of tide stores, without a lab. The stores are synthetic."""

import math
import sqlite3
from contextlib import closing

import pytest

from scoreledger.errors import InputError
from scoreledger.ledger.episode_spec import Limits
from scoreledger.ledger.events import Usage
from scoreledger.runner.exchange.find_jobs import discover
from scoreledger.runner.exchange.tide_import import open_store
from tests.support.jobs import Job, tide_rows, tide_store, write


def test_a_tide_store_gives_budgets_usage_errors_and_traces(tmp_path):
    tags = {"budget_time_h": 0.5, "budget_max_tokens": 9, "used_n_input_tokens": 7, "arm": "x"}
    path = tide_store(
        tmp_path,
        tide_rows("a", scores=[*range(11), math.nan], stream="s", position=2, attempt=1, **tags),
        tide_rows("a#t1x", reward=math.nan, scores=[5], error="agent command exited 3: no"),
        tide_rows("fake", uri="fake://pack"),
        tide_rows("cut", scores=[1], at=None),
        [("torn", "episode", "pack", "{}", '{"rew', None, 0)],
    )
    Job(tmp_path / "trials").trial("pack", 1)
    assert (discover(tmp_path).stores, discover(tmp_path).jobs) == ([path], {})
    with open_store(path) as job:
        by_key = {trial.spec.key: trial for trial in job.trials}
        spec, result = by_key["a"].spec, by_key["a"].result
        assert result.points() == [(n + 0.5, n if n < 11 else None) for n in range(12)]
    assert (spec.limits, spec.tags, result.usage) == (
        Limits(1800, tokens=9),
        {"arm": "x"},
        Usage(7),
    )
    assert (spec.agent, spec.stream, spec.position, spec.attempt) == ("unknown", "s", 2, 1)
    crashed = by_key["a#t1x"]
    assert (crashed.result.ending.cause, crashed.result.ending.reward) == ("agent_crash", None)
    assert not by_key["fake"].spec.is_like(crashed.spec)
    assert (by_key["fake"].spec.agent, by_key["fake"].spec.isolation) == ("unknown (fake)", "none")
    assert [key for key, trial in by_key.items() if not trial.result] == ["torn", "cut"]


def test_a_store_is_read_with_its_wal_and_left_as_it_was(tmp_path):
    path = tide_store(tmp_path / "a #1?", tide_rows("early"))
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", *tide_rows("late"))
        with open_store(path) as job:
            assert len(job.trials) == 2
    with open_store(path) as job:
        assert (len(job.trials), list(path.parent.iterdir())) == (2, [path])
    with pytest.raises(InputError, match="as a tide store"), open_store(write(path, "text" * 99)):
        pass


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE VIEW results (key, kind, task, tags, rewards, uri, created_at) AS "
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r LIMIT 3) "
        "SELECT n, 'episode', n, n, n, n, n FROM r",
        "CREATE TABLE results (key, kind, task, tags, rewards, uri, created_at)",
        "CREATE TABLE results (key PRIMARY KEY, kind, task, rewards, uri, created_at, "
        "tags AS (zeroblob(1000000000)))",
    ],
    ids=["view", "no index", "computed column"],
)
def test_a_store_whose_size_would_not_bound_the_work_is_refused(tmp_path, schema):
    with closing(sqlite3.connect(path := tmp_path / "results.sqlite")) as store:
        store.execute(schema)
    with pytest.raises(InputError, match="tide's columns and primary key"), open_store(path):
        pass


def test_a_submission_before_its_episode_began_keeps_its_place_and_not_its_time(tmp_path):
    early = ("a#t1", "trace", "pack", '{"t": -5}', '{"score": 2}', None, 0)
    with open_store(tide_store(tmp_path, tide_rows("a", scores=[1]), [early])) as job:
        assert job.trials[0].result.points() == [(0.5, 1), (0.5, 2)]
