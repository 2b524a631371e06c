"""The reader of Harbor jobs, without a lab. The jobs are synthetic, but for the first test's."""

import json
import math
from collections import Counter

import pytest

from scoreledger.ledger.episode_spec import Limits
from scoreledger.ledger.events import Usage
from scoreledger.runner.exchange.find_jobs import discover
from scoreledger.runner.exchange.harbor_import import read_job
from tests.support.jobs import TIMEOUT, Job, exception_info, iso, write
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


def edit_result(folder, change):
    result = json.loads((folder / "result.json").read_text())
    change(result)
    write(folder / "result.json", result)


def step(name, reward=None, exception=None, **fields):
    return {
        "step_name": name,
        "agent_execution": {"started_at": iso(10), "finished_at": iso(15)},
        "verifier": None if reward is None else {"started_at": iso(20), "finished_at": iso(25)},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": exception and exception_info(*exception, at=14),
    } | fields


def test_a_job_of_an_older_harbor_gives_its_figures(tmp_path):
    """Its tasks are pinned in git, its exceptions' times have no zone, and it has no versions."""
    pin = {"git_url": "https://git.invalid/suite.git", "git_commit_id": "c" * 40, "source": "suite"}
    job = Job(tmp_path)
    job.trial("passes", 1)
    job.trial("late", 0, exception=TIMEOUT)
    job.trial("exits", 0, exception=("NonZeroAgentExitCodeError", "Command failed (exit 2): a"))
    job.trial("unbuilt", exception=("RuntimeError", "no image"), raised_in="environment_setup")
    job.trial("lost", exception=("ProcessLookupError", ""), raised_in="agent_setup")
    job.trial("ungraded", exception=("RewardFileNotFoundError", "none"), raised_in="verifier")
    job.trial("stopped", exception=("CancelledError", ""))

    def as_older(result):
        result["config"]["task"] |= pin
        result["agent_info"]["version"] = "unknown"
        if result["exception_info"]:
            result["exception_info"]["occurred_at"] = "2026-05-28T03:00:00.250000"

    for folder in tmp_path.iterdir():
        edit_result(folder, as_older)
    found = read(job.finish(planned=10))
    endings = {trial.spec.task: trial.result.ending for trial in found.trials}
    assert {task: (one.reward, one.cause, one.exit_code) for task, one in endings.items()} == {
        "passes": (1, "completed", None),
        "late": (0, "timeout", None),
        "exits": (0, "agent_crash", 2),
        "unbuilt": (None, "environment", None),
        "lost": (None, "environment", None),
        "ungraded": (None, "verifier", None),
        "stopped": (None, "cancelled", None),
    }
    assert (found.planned, {trial.spec.agent_version for trial in found.trials}) == (10, {None})


def test_a_job_of_which_only_the_trials_results_were_published_is_read(tmp_path):
    for task in "ab":
        (Job(tmp_path).trial(task, 1, step_results=None) / "config.json").unlink()
    job = read(tmp_path)
    assert (job.has_id, job.planned) == (True, None)
    assert [(one.spec.model, one.spec.isolation) for one in job.trials] == [
        ("lab/model-1", "docker")
    ] * 2


def test_a_newer_job_s_lock_files_stand_in_for_what_its_results_lack(tmp_path):
    files = {"lock.json": {"task": {"digest": "sha256:" + "d" * 64}}}
    Job(tmp_path).trial("task", 1, task_checksum=None, files=files)
    write(tmp_path / "lock.json", {"trials": [{}, {}, {}]})
    write(tmp_path / "config.json", {"job_name": "newer", "agents": [{"name": "a"}, {"name": "b"}]})
    job = read(tmp_path)
    assert (job.planned, job.agents, job.trials[0].spec.task_digest) == (3, 2, "d" * 64)


def test_every_named_reward_is_kept_and_only_the_one_named_reward_is_the_episode_s(tmp_path):
    with_primary, without = {"style": 0.25, "reward": 0.5, "speed": 1}, {"style": 0.25, "speed": 1}
    for name, rewards, reward in (("with", with_primary, 0.5), ("without", without, None)):
        ending = only_trial(tmp_path / name, rewards).result.ending
        assert (ending.reward, ending.rewards) == (reward, rewards)


def test_overrides_and_the_models_that_answered_are_kept(tmp_path):
    used = {"model-1-0501": {"n_input_tokens": 5}, "never-called": {"n_input_tokens": 0}}
    agent = {"override_timeout_sec": 100, "max_timeout_sec": 80}
    folder = Job(tmp_path).trial("task", 1, agent=agent, agent_result={"model_usage": used})
    overrides = {"timeout_multiplier": 2.0, "environment": {"type": "Modal", "override_cpus": 4}}
    edit_result(folder, lambda result: result["config"].update(overrides))
    [trial] = read(folder).trials
    assert (trial.spec.limits, trial.spec.isolation) == (Limits(160), "modal")
    assert trial.spec.settings == {"timeout_multiplier": 2, "environment": {"override_cpus": 4}}
    assert trial.result.ending.models == ("model-1-0501",)


@pytest.mark.parametrize(
    ("steps", "reward", "cause", "unverified"),
    [
        ([step("one", 1), step("two", exception=("KeyError", "x"))], None, "agent_crash", "two"),
        ([step("one", 1, TIMEOUT), step("two", 0)], 0.5, "completed", None),
        ([step("one", 0, ("ApiRateLimitError", "")), step("two", 1, None)], 0.5, "provider", None),
    ],
    ids=["a later step is never verified", "a step passes despite its timeout", "an outage"],
)
def test_a_step_s_exception_decides_only_where_it_cost_the_step(
    tmp_path, steps, reward, cause, unverified
):
    ending = only_trial(tmp_path, 0.5, step_results=steps).result.ending
    assert (ending.reward, ending.cause, ending.unverified_step) == (reward, cause, unverified)


def test_harbor_s_own_view_of_a_reward_and_the_user_s_error_policy_are_kept(tmp_path):
    limited = {"exception": ("ApiRateLimitError", "429"), "reward_valid": False}
    ending = only_trial(tmp_path / "plain", 0, **limited).result.ending
    assert (ending.cause, ending.reward_valid) == ("provider", False)

    folder = Job(tmp_path / "overridden").trial("task", 0, **limited)
    policy = {"override_error_policy": {"ApiRateLimitError": {"has_valid_reward": True}}}
    edit_result(folder, lambda result: result["config"].update(policy))
    ending = read(folder).trials[0].result.ending
    assert (ending.cause, ending.error_policy.has_valid_reward) == ("agent_crash", True)
