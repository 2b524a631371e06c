"""The readers alone, without a lab. The jobs are synthetic, but for the first test's."""

import json
import math
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from scoreledger.errors import InputError
from scoreledger.ledger.events import Usage
from scoreledger.ledger.spec import Limits
from scoreledger.runner.exchange.discovery import discover
from scoreledger.runner.exchange.harbor_import import read_job
from scoreledger.runner.exchange.tide_import import open_store
from tests.support.jobs import TIMEOUT, Job, exception_info, iso, tide_rows, tide_store, write
from tests.support.project import REPOSITORY

REAL_JOBS = REPOSITORY.parent / "shared/data/harbor-jobs"


def read(path):
    [found] = discover(path).jobs.items()
    return read_job(*found)


def only_trial(folder, *arguments, **options):
    [trial] = read(Job(folder).trial("task", *arguments, **options)).trials
    return trial


@pytest.mark.skipif(not REAL_JOBS.is_dir(), reason="../shared/data/harbor-jobs is absent")
def test_real_jobs_give_their_published_figures():
    expected = json.loads(REAL_JOBS.with_name("harbor-jobs-expected.json").read_text())
    assert {folder.name for folder in discover(REAL_JOBS).jobs} == expected.keys()
    causes = {}
    for name, figures in expected.items():
        job = read(REAL_JOBS / name)
        endings = {trial.source.trial: (trial.spec, trial.result.ending) for trial in job.trials}
        assert {
            trial: (spec.task, ending.reward, ending.exception_type)
            for trial, (spec, ending) in endings.items()
        } == {
            trial: (one["task"], one["reward"], one["exception"])
            for trial, one in figures["per_trial"].items()
        }
        assert (len(job.trials), job.planned) == (figures["trials"], figures["planned_trials"])
        causes[name] = Counter(ending.cause for _, ending in endings.values())
    assert causes["terminal-bench-89"] == {"completed": 69, "timeout": 16, "verifier": 4}
    assert causes["environment-failure"] == {"environment": 5}
    assert causes["rate-limited"] == {"completed": 2, "agent_crash": 3, "timeout": 1}
    assert causes["cancelled"] == {"cancelled": 1}


@pytest.mark.parametrize(
    ("rewards", "fields", "reward"),
    [
        ({"reward": 1}, {}, 1.0),
        ({"reward": 0.5}, {"step_results": None}, 0.5),
        ({"reward": 0.5, "tests": [1, 0]}, {}, 0.5),
        ({"accuracy": 0.5, "tests": [1, 0]}, {}, 0.5),
        ({"reward": [1], "cost": 3}, {}, None),
        *(({"reward": bad}, {}, None) for bad in (math.nan, math.inf, None, True, "error")),
        ({"error": 0.0, "timeout": True}, {}, None),
        ({"reward": 1}, {"files": {"verifier/reward.json": {"reward": True}}}, None),
        ({"reward": 0}, {"files": {"verifier/reward.json": {"reward": 1, "all": []}}}, 0.0),
        (None, {"files": {"verifier/reward.txt": "1"}}, None),
    ],
)
def test_the_reward_is_the_one_in_harbor_s_result(tmp_path, rewards, fields, reward):
    assert only_trial(tmp_path, rewards, **fields).result.ending.reward == reward


@pytest.mark.parametrize("has_zone", [True, False])
@pytest.mark.parametrize(
    ("kind", "raised_in", "reward", "cause", "phase"),
    [
        ("RuntimeError", "environment_setup", None, "environment", "environment"),
        ("NonZeroAgentExitCodeError", "agent_setup", None, "environment", "agent_setup"),
        ("RuntimeError", "agent_execution", None, "agent_crash", "agent"),
        ("RuntimeError", "agent_execution", 1, "agent_crash", "agent"),
        ("AgentTimeoutError", "agent_execution", 1, "timeout", "agent"),
        ("ApiRateLimitError", "agent_execution", 0, "provider", "agent"),
        ("RuntimeError", "verifier", None, "verifier", "verifier"),
        ("CancelledError", "verifier", None, "cancelled", "verifier"),
    ],
)
def test_an_exception_s_phase_gives_its_cause(
    tmp_path, kind, raised_in, reward, cause, phase, has_zone
):
    folder = Job(tmp_path).trial("task", reward, exception=(kind, "oh"), raised_in=raised_in)
    if not has_zone:
        result = json.loads((folder / "result.json").read_text())
        result["exception_info"]["occurred_at"] = "2026-05-29T05:00:00"
        write(folder / "result.json", result)
    result = read(folder).trials[0].result
    assert (result.ending.cause, result.ending.reward) == (cause, reward)
    assert list(result.entries())[-1].data == {"type": kind, "message": "oh", "phase": phase}


def test_the_steps_of_a_trial_add_up_and_unreported_usage_stays_unknown(tmp_path):
    timing = {"agent_execution": {"started_at": iso(10), "finished_at": iso(15)}}
    steps = [
        timing | {"agent_result": {"n_input_tokens": 3, "cost_usd": None}},
        timing
        | {"agent_result": {"n_input_tokens": 4}, "exception_info": exception_info(*TIMEOUT)},
    ]
    fields = {"agent_result": None, "agent_execution": None, "step_results": steps}
    result = only_trial(tmp_path, 0.5, **fields).result
    assert (result.usage, result.seconds, result.ending.cause) == (Usage(7), 10, "timeout")


def test_an_agent_is_the_same_whatever_its_secrets_paths_and_defaults(tmp_path):
    def trial(folder, key, temperature, **defaults):
        kwargs = {"api_key": key, "prompt": f"/home/{folder}/prompt.md", "temperature": temperature}
        agent = {"kwargs": kwargs | {"url": f"https://me:{key}@host.invalid"}, **defaults}
        return only_trial(tmp_path / folder, 1, agent=agent, exception=("Error", f"bad key {key}"))

    one, other = trial("a", "sk-first-secret", 1), trial("b", "sk-other-secret", 1.0, skills=[])
    assert one.spec.agent_digest == other.spec.agent_digest
    assert one.spec.agent_digest != trial("c", "sk-first-secret", 0.5).spec.agent_digest
    assert "first-secret" not in repr([one.agent_config, one.result.ending, *one.result.entries()])


def test_a_trial_without_a_readable_result_is_kept_with_the_reason(tmp_path):
    job = Job(tmp_path / "deep" / ".runs" / "2026-01-01__10-00-00")
    good = job.trial("good", 1) / "result.json"
    write(good, b"\xef\xbb\xbf" + good.read_bytes().replace(b"\n", b"\r\n"))
    job.start("good", attempt=1)
    for task, content in {"cut": '{"task_name": "c', "empty": "", "list": "[]"}.items():
        write(job.start(task) / "result.json", content)
    (job.start("link") / "result.json").symlink_to(good)
    (job.folder / "bare__1234567").mkdir()
    write(job.folder / "notes" / "todo.txt", "no trial")
    trials = read(tmp_path).trials
    assert sorted((one.spec.task, (one.why_unreadable or "")[12:]) for one in trials) == [
        ("bare", "is missing"),
        (
            "cut",
            "cannot be read as JSON: Unterminated string starting at: line 1 column 15 (char 14)",
        ),
        ("empty", "cannot be read as JSON: it is empty"),
        ("good", ""),
        ("good", "is missing"),
        ("link", "is not a file inside its folder"),
        ("list", "names no task and no trial"),
    ]
    assert len({one.spec.conditions() for one in trials if one.spec.task == "good"}) == 1
    assert {(one.spec.agent, one.spec.agent_version) for one in trials} == {("synthetic", "1.0")}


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
