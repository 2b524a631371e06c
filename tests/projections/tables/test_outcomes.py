"""What each episode contributes to a score. The jobs are synthetic."""

import json

import pytest
from harbor.job_plan import JobPlan
from harbor.metrics.mean import Mean
from harbor.models.trial.result import TrialResult

from scoreledger import Lab, metrics
from tests.support import jobs

CRASH = ("KeyError", "'tool_calls'")
LIMITED = ("ApiRateLimitError", "Rate limit reached")


def headlines(project, *flags):
    return {one["sweep"]: one for one in project.rows("report", "--kind", "headline", *flags)}


def test_a_crash_counts_and_an_outage_does_not_in_every_figure(project):
    old, new = jobs.Job(project.root / "jobs/old"), jobs.Job(project.root / "jobs/new")
    old.trial("a", 1.0)
    old.trial("a", attempt=1, exception=CRASH)
    old.trial("a", 0.0, attempt=2, exception=LIMITED)
    new.trial("a", 1.0)
    project.cli("import", "jobs")
    frame = Lab(project.lab).df("episode").query("sweep == 'old'")
    of_old = "WITH old AS (FROM episodes WHERE sweep = 'old')"
    means = {
        "SQL": project.column(f"{of_old} SELECT avg(reward) FROM old")[0],
        "SQL's pass@1": project.column(f"{of_old} SELECT pass_at_k FROM pass_at_k('old', 1)")[0],
        "pandas": frame.reward.mean(),
        "pandas' pass@1": metrics.pass_at_k(frame, 1).pass_at_k[0],
        "row": project.rows("report", "--sweep", "old")[0]["mean"],
        "headline": headlines(project)["old"]["scored_mean"],
        "compare": project.rows("compare", "old", "new")[0]["mean_a"],
    }
    assert means == dict.fromkeys(means, 0.5)
    assert project.rows("compare", "old", "new", "--as-harbor")[0]["mean_a"] == pytest.approx(1 / 3)
    assert sorted(frame.original_reward.fillna(-1)) == [-1, 0, 1], "the record is still there"


def test_a_reward_that_is_no_finite_number_is_not_scored(project):
    job = jobs.Job(project.root / "odd")
    for number, reward in enumerate([1, None, float("nan"), {"reward": None}, float("inf")]):
        job.trial(f"{number}", reward, exception=CRASH if reward is None else None)
    project.cli("import", job.folder)
    assert project.column("SELECT reward FROM episodes ORDER BY task") == [1, 0, None, None, None]
    assert "2 of 5 scored" in project.cli("report").out


def test_a_job_that_is_incomplete_says_so_for_each_of_its_agents(project):
    for agent, tasks in {"quick": "abcde", "slow": "ab"}.items():
        job = jobs.Job(project.root / "jobs/cut", agent=agent)
        for task in tasks:
            job.trial(task, 1.0, attempt=agent == "slow")
    job.finish(planned=10)
    whole = jobs.Job(project.root / "jobs/whole")
    whole.trial("a", 1.0)
    project.cli("import", whole.finish().parent)
    rows = project.rows("report", "--kind", "headline")
    assert [(one["finished"], one["planned"]) for one in rows] == [(5, 5), (2, 5), (1, 1)]
    told = [(one["status"], one["never_begun"]) for one in project.rows("status")]
    assert told == [("incomplete", 3), ("finished", 0)]
    assert project.cli("report").out.count("incomplete") == 1
    assert "only 2 of 5 planned" in project.cli("report", "--format", "markdown").out


@pytest.mark.parametrize(
    ("scores", "rules", "idle"),
    [((-3, -7), {}, -7), ((-3, -7), {"no_submission_reward": -100}, -100), ((3, 7), {}, 0)],
)
def test_submitting_nothing_beats_no_real_attempt(project, scores, rules, idle):
    task = project.task(**rules)
    codes = {"idle": "", **{f"scores{abs(score)}": f"submit({score})" for score in scores}}
    for name, code in codes.items():
        project.cli("run", task, *project.local(code, name), "--agent", name)
    means = {one["agent"]: one["mean"] for one in project.rows("report")}
    assert means == {"idle": idle, "scores3": scores[0], "scores7": scores[1]}
    project.cli("verify")


def test_an_invalid_zero_neither_beats_a_negative_score_nor_passes(project):
    task = project.task(success_threshold=-3)
    junk = "submit('return dict(reward=0, valid=False)')"
    for name, code in {"mixed": f"submit(-2); {junk}", "junk": junk, "poor": "submit(-9)"}.items():
        project.cli("run", task, *project.local(code, name), "--agent", name)
    found = {
        one["agent"]: (one["reward"], one["failure_category"])
        for one in project.sql("FROM episodes")
    }
    assert found == {
        "mixed": (-2, None),
        "junk": (-9, "invalid_submission"),
        "poor": (-9, "wrong_answer"),
    }


def test_a_trial_that_lacks_a_name_does_not_make_its_other_reward_the_primary(project):
    job = jobs.Job(project.root / "named")
    job.trial("whole", {"correctness": 1, "speed": 1})
    job.trial("partial", {"correctness": 1})
    project.cli("import", job.folder)
    assert headlines(project)["named"]["scored_mean"] is None
    chosen = headlines(project, "--reward", "speed")["named"]
    assert chosen["scored_mean"] == chosen["reward_means"]["speed"] == 0.5


def step(name, reward, exception=None, *, verifier_began=True):
    at = {"started_at": jobs.iso(jobs.START + 10)}
    return {
        "step_name": name,
        "agent_execution": at,
        "verifier": {"started_at": jobs.iso(jobs.START + 20)} if verifier_began else None,
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": exception and jobs.exception_info(*exception, jobs.START + 15),
    }


def test_a_trial_is_no_pass_on_its_first_step_alone(project):
    job, silent = jobs.Job(project.root / "steps"), ("RewardFileNotFoundError", "none")
    lasts = {
        "verifier died": ([step("a", 1), step("b", None, silent)], None, "verifier"),
        "late, then died": (
            [step("a", 1, jobs.TIMEOUT), step("b", None, silent)],
            None,
            "verifier",
        ),
        "crashed": ([step("a", 1), step("b", None, CRASH, verifier_began=False)], 0, "agent_crash"),
        "limited": ([step("a", 1), step("b", None, LIMITED)], None, "provider"),
        "limited, then wrong": ([step("a", 1, LIMITED), step("b", 0)], 0.5, "wrong_answer"),
        "late but passed": ([step("a", 1), step("b", 1, jobs.TIMEOUT)], 1, None),
    }
    for task, (steps, *_) in lasts.items():
        job.trial(task, 0.5 if "wrong" in task else 1.0, step_results=steps)
    project.cli("import", job.folder)
    rows = project.sql("FROM episodes")
    found = {one["task"]: (one["reward"], one["failure_category"]) for one in rows}
    assert found == {task: case[1:] for task, case in lasts.items()}
    assert headlines(project)["steps"]["harbor_mean"] == 5.5 / 6, "as Harbor did before 0.26"


def test_named_rewards_are_each_reported_and_one_can_be_chosen(project):
    job, plain = jobs.Job(project.root / "jobs/named"), jobs.Job(project.root / "jobs/plain")
    for task, (correct, speed) in {"both": (1, 1), "slow": (1, 0), "neither": (0, 0)}.items():
        job.trial(task, {"correctness": correct, "speed": speed}, stdout="")
    job.trial("crashed", exception=CRASH)
    plain.trial("other", 1.0)
    project.cli("import", "jobs")
    named = headlines(project)["named"]
    assert named["reward_means"] == named["harbor_reward_means"]
    assert named["reward_means"] == {"correctness": 0.5, "speed": 0.25}
    assert (named["scored_mean"], named["harbor_mean"]) == (None, None)
    assert {one["task"] for one in project.rows("failures")} == {"neither", "crashed"}
    assert "--reward NAME" in project.cli("report").out

    chosen = headlines(project, "--reward", "speed")
    assert [chosen[name]["scored_mean"] for name in ("named", "plain")] == [0.25, 1]
    failed = {one["task"] for one in project.rows("failures", "--reward", "speed")}
    assert failed == {"slow", "neither", "crashed"}
    assert Lab(project.lab).df("episode", reward="correctness").reward.sum() == 3
    assert "did you mean 'speed'" in project.error("report", "--reward", "sped")


def test_harbor_s_mean_follows_the_version_that_wrote_the_job(project):
    results = {}
    for name in ("old", "new"):
        job = jobs.Job(project.root / "jobs" / name)
        folders = [
            job.trial("passed", 1.0),
            job.trial("late", 0.5, exception=jobs.TIMEOUT),
            job.trial("limited", 0.0, exception=LIMITED),
            job.trial("lucky", 1.0, exception=LIMITED),
            job.trial("crashed", exception=CRASH),
        ]
        for path in (folder / "result.json" for folder in folders):
            given = json.loads(path.read_text()) | {"trial_uri": "", "task_id": {"path": "t"}}
            results[path] = TrialResult.model_validate(given)
            if name == "new":
                path.write_text(results[path].model_dump_json())
    project.cli("import", "jobs")
    trials = list(results.values())[:5]
    plan = JobPlan.__new__(JobPlan)
    plan.metrics = {"adhoc": [Mean()]}
    [by_harbor] = plan.aggregate_stats(trials, n_total_trials=5).evals.values()
    every = [one.verifier_result and one.verifier_result.rewards for one in trials]
    found = headlines(project)
    assert found["new"]["harbor_mean"] == by_harbor.metrics[0]["mean"] == 0.75
    assert found["old"]["harbor_mean"] == Mean().compute(every)["mean"] == 0.5
    assert found["new"]["scored_mean"] == found["old"]["scored_mean"] == 2.5 / 4


def test_tokens_and_dollars_follow_one_convention(project):
    def usage(fresh, cached, cost):
        counts = {"n_input_tokens": fresh, "n_cache_tokens": cached, "n_output_tokens": 1}
        return {"agent_result": counts | {"cost_usd": cost}}

    apart, within = jobs.Job(project.root / "jobs/apart"), jobs.Job(project.root / "jobs/within")
    for task, cached in {"a": 9000, "b": 5000, "c": 50}.items():
        apart.trial(task, 1.0, **usage(100, cached, 0.0))
        within.trial(task, 1.0, **usage(10_000, cached, 0.5 if task != "c" else None))
    project.cli("import", "jobs")
    spent = {
        name: [one[key] for key in ("tokens", "with_tokens", "cost_usd", "with_cost")]
        for name, one in headlines(project).items()
    }
    assert spent == {"apart": [14_353, 3, None, 0], "within": [30_003, 3, 1.0, 2]}
    for table in ("episodes", "tries"):
        assert project.column(f"SELECT sum(used_n_total_tokens) FROM {table}") == [44_356]
    assert "$1.00, reported by 2 of 3" in project.cli("report").out


def test_one_faulty_trial_beside_two_sound_ones_moves_the_headline_only_if_it_counts(project):
    def wrote(text):
        return {"files": {"agent/agent.txt": text}}

    no_tokens = {"agent_result": {"n_input_tokens": 0, "n_output_tokens": 0}}
    exited = {"exception": ("NonZeroAgentExitCodeError", "Command failed (exit 1): agent")}
    slow = {"exception": ("VerifierTimeoutError", "after 30 seconds"), "raised_in": "verifier"}
    about_errors = wrote("I made the server answer 429 Too Many Requests.\nAll done.\n")
    # The trial, its category, and whether its zero counts.
    faults = {
        "crash": ({"reward": None, "exception": CRASH}, "agent_crash", True),
        "no-start": (no_tokens | wrote("ImportError: no module\n"), "agent_crash", True),
        "slow": ({"reward": None, "stdout": "collected 9 items\n", **slow}, "slow_solution", True),
        "about-errors": (about_errors, "wrong_answer", True),
        "bad-key": (no_tokens | wrote("Error: 401 Unauthorized\n"), "configuration", False),
        "no-credit": (exited | wrote("API Error: 402 Insufficient credits\n"), "provider", False),
        "throttled": (
            no_tokens | wrote("429 Too Many Requests\n" * 4) | {"exception": jobs.TIMEOUT},
            "provider",
            False,
        ),
        "judge-refused": (
            {"stdout": "openai.RateLimitError: Error code: 429\n"},
            "verifier",
            False,
        ),
        "dead-mirror": ({"stdout": jobs.DEAD_MIRROR}, "verifier", False),
    }
    for name, (trial, _, _) in faults.items():
        job = jobs.Job(project.root / "jobs" / name)
        job.trial("passed", 1.0)
        job.trial("half", 0.5)
        job.trial("faulty", **{"reward": 0.0} | trial)
        job.finish()
    project.cli("import", "jobs")
    categories = project.sql("SELECT sweep, failure_category FROM episodes WHERE task = 'faulty'")
    assert dict(one.values() for one in categories) == {
        name: category for name, (_, category, _) in faults.items()
    }
    figures = ("planned", "scored", "scored_mean", "unknown", "harbor_mean")
    assert {name: [one[key] for key in figures] for name, one in headlines(project).items()} == {
        name: [3, 3, 1.5 / 3, {}, 0.5] if counts else [3, 2, 1.5 / 2, {category: 1}, 0.5]
        for name, (_, category, counts) in faults.items()
    }
