import json
from collections import Counter

import pytest

from scoreledger import Lab
from scoreledger.ledger.sql import connect
from scoreledger.projections.failure_rules import read_own_rules
from tests.support import jobs
from tests.support.project import REPOSITORY

REAL_JOBS = REPOSITORY.parent / "shared" / "data" / "harbor-jobs"


def test_the_post_mortem_with_a_rule_of_ones_own_and_a_comparison(project):
    jobs.post_mortem_job(project.root / "jobs" / "night")
    better = jobs.Job(project.root / "jobs" / "morning", model="lab/model-2")
    for task in [*(f"idle-{number}" for number in range(8)), "pass-0", "new"]:
        better.trial(f"bench/{task}", 1.0, trial_name=task)
    project.cli("import", "jobs")
    report = project.cli("report", "--sweep", "night").out
    assert "44 of 89 (49.4%)" in report
    assert "44 of 76 (57.9%)" in report

    ranked = {one["category"]: one for one in project.rows("failures", "--summary")}
    assert [(name, one["episodes"]) for name, one in ranked.items()] == [
        *[("provider", 11), ("budget_exhausted", 15), ("timeout", 10), ("false_pass", 7)],
        ("verifier", 2),
    ]
    wilson = (0.4668, 0.6835)  # of 44 in 76
    gains = [
        ranked[name][end]
        for name in ("provider", "timeout")
        for end in ("points_low", "points_high")
    ]
    assert gains == pytest.approx([11 * wilson[0], 11 * wilson[1], 0, 10 * wilson[1]], abs=0.01)
    [evidence] = project.column("SELECT evidence FROM failures WHERE task = 'dead-mirror-0'")
    assert (evidence[0]["file"], evidence[0]["line"]) == ("verifier/test-stdout.txt", 2)
    assert "false_pass" in [marker["category"] for marker in evidence]

    rule = """
        [[rule]]
        category = "Slow_Model"
        pattern = 'no chunk for 12\\d'
        fault = "configuration"
        remedy = "Wait | longer"

        [[rule]]
        category = "wrong_answer"
        source = "verifier"
        pattern = '''
            ^E: Unable to locate
            | never
        '''
    """
    project.write("lab/projections/failures.toml", rule)
    assert (
        "| slow_model | 11 | configuration |" in project.cli("failures", "--format", "markdown").out
    )
    counts = Lab(project.lab).df("episode").failure_category.value_counts()
    assert (counts["slow_model"], counts["wrong_answer"], counts.get("verifier")) == (11, 2, None)

    (project.lab / "projections" / "failures.toml").unlink()
    compared = project.cli("compare", "night", "lab/model-2", "--as-harbor", "--format", "json")
    assert "not the agent's fault (8) count" in compared.err
    for flags in ([], ["--fair"]):
        assert project.rows("compare", "night", "lab/model-2", *flags)[0]["tasks"] == 1
    [paired] = compared.rows
    assert (paired["tasks"], paired["wins"], paired["losses"], paired["only_b"]) == (9, 8, 0, 1)
    assert (paired["difference"], paired["p_value"]) == pytest.approx((8 / 9, 2 / 2**8))
    assert "more than one model" in project.error("compare", "synthetic", "night")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('category = "provider"\npattern = "("', "line 3: rule[0].pattern: no RE2 pattern"),
        ('category = "provider"\npattern = "x|"', "matches even an empty line"),
        ('category = "provider"\npattern = "\\bx"', "use single quotes"),
        ('category = "provder"\npattern = "x"', "did you mean 'provider'"),
        ('category = "timeout"\npatern = "x"', "line 3: rule[0].patern: unknown key"),
        ('category = "timeout"\npattern = "x"\nfault = "agent"', "it is built in"),
    ],
)
def test_a_broken_rule_names_its_line(tmp_path, lines, words):
    (tmp_path / "failures.toml").write_text(f"[[rule]]\n{lines}\n")
    own = read_own_rules(tmp_path, connect())
    assert not own.rules
    assert words in own.problem


@pytest.mark.skipif(not REAL_JOBS.exists(), reason="the real jobs are not part of the project")
def test_real_jobs_give_their_published_figures_and_known_causes(project):
    expected = json.loads(REAL_JOBS.with_name("harbor-jobs-expected.json").read_text())
    project.cli("import", REAL_JOBS)
    headlines = {one["sweep"]: one for one in project.rows("report", "--kind", "headline")}
    assert headlines.keys() == expected.keys()
    for name, job in expected.items():
        found = [headlines[name][key] for key in ("with_result", "reward_sum", "harbor_mean")]
        [recorded] = project.column(
            f"SELECT avg(original_reward) FROM episodes WHERE sweep = '{name}'"
        )
        figures = ("trials", "reward_sum", "mean_missing_reward_as_zero", "mean_scored_only")
        assert [*found, recorded] == pytest.approx([job[key] for key in figures]), name
        assert headlines[name]["planned"] == (job["planned_trials"] or job["trials"])
        assert headlines[name]["passed_with_exception"] == len(job["errored_with_positive_reward"])

    failures = project.sql("FROM failures")
    found = {(one["sweep"], one["task"].split("/")[-1]): one["category"] for one in failures}
    assert {found["terminal-bench-89", task] for task in ("dna-insert", "rstan-to-pystan")} == {
        "verifier"
    }
    assert {found["rate-limited", task] for task in ("fix-git", "nginx-request-logging")} == {
        "provider"
    }
    counts = Counter((one["sweep"], one["category"]) for one in failures)
    assert (counts["rate-limited", "timeout"], counts["environment-failure", "environment"]) == (
        1,
        5,
    )
    assert counts["terminal-bench-89", "provider"] == 0
    assert headlines["terminal-bench-89"]["undecided"] == 8
    told = project.cli("failures", "--sweep", "environment-failure").out
    assert all(
        words in told for words in ("0 of 5 scored", "infrastructure", "cannot be estimated")
    )


def test_a_verifier_s_broken_script_is_quoted_only_where_it_left_no_reward(project):
    said, job = "/tests/test.sh: line 2: checkit: command not found", jobs.Job(project.root / "job")
    no_reward = ("RewardFileNotFoundError", "No reward file found")
    job.trial("broken", exception=no_reward, raised_in="verifier", stdout=f"Checking\n{said}\n")
    job.trial("wrong", 0.0, stdout=said)
    project.cli("import", job.finish())
    broken, wrong = project.sql("SELECT category, evidence FROM failures ORDER BY task")
    assert (broken["category"], broken["evidence"][0]["text"]) == ("verifier", said)
    assert wrong["category"] == "wrong_answer"
