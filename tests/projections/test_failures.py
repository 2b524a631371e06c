import json
from collections import Counter

import pytest

from scoreledger import Lab
from scoreledger.projections.failures.rules import read_own_rules
from scoreledger.projections.sql import connect
from tests.support import jobs
from tests.support.project import REPOSITORY

REAL_JOBS = REPOSITORY.parent / "shared" / "data" / "harbor-jobs"
TASK = "Answer 429 Too Many Requests when the rate limit exceeded flag is on."


def exited(stdout="None", stderr="None"):
    message = f"Command failed (exit 1): agent --print '{TASK}'\nstdout: {stdout}\nstderr: {stderr}"
    return {"exception": ("NonZeroAgentExitCodeError", message)}


def said(message, tokens):
    """A trajectory of 20 good steps, and then this."""
    step = {"source": "agent", "message": TASK, "metrics": {"completion_tokens": 50}}
    last = step | {"message": message, "metrics": {"completion_tokens": tokens}}
    steps = [{"source": "user", "message": TASK}, *[step] * 20, last]
    numbered = [one | {"step_id": number} for number, one in enumerate(steps, start=1)]
    return {"files": {"agent/trajectory.json": {"schema_version": "ATIF-v1.2", "steps": numbered}}}


def logged(*lines):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    return {"files": {"agent/agent.txt": text + "\n"}}


KINDS = {
    "provider": [
        exited() | said("Credit balance is too low", 0),
        exited(stderr="retrying\nopenai.RateLimitError: Error code: 429"),
        exited() | logged({"type": "result", "is_error": True, "result": "API Error: 529 x"}),
        exited() | logged({"type": "turn.failed", "error": {"message": "Quota exceeded"}}),
        {"exception": ("RuntimeError", "litellm.ServiceUnavailableError: try later")},
        said("API Error: 500 oops", 0),
        exited(stdout='API Error: 529 {"type":"error","error":{"type":"overloaded_error"}}'),
        exited(stderr="ValueError: Quota exceeded for this model"),
    ],
    "timeout": [{"exception": jobs.TIMEOUT} | logged("curl says: HTTP 429")],
    "budget_exhausted": [exited() | logged({"type": "result", "subtype": "error_max_turns"})],
    "agent_crash": [
        exited(stderr="KeyError: 'x'") | said(TASK, 9),
        exited() | logged("Error code: 429", *["went on"] * 9, "Segmentation fault"),
        exited(stdout="It now returns 429 Too Many Requests.", stderr="TypeError: no"),
        exited(stderr="OSError: [Errno 122] Disk quota exceeded"),
        exited() | logged({"type": "user", "content": "HTTP 503"}),
        {"events": [("agent.end", {"status": "error", "error": "KeyError: 'x'"})]},
    ],
    "verifier": [
        {"stdout": "\x1b[31mERROR: No matching distribution found for pytest==8\x1b[0m\r\n"},
        {"stdout": "/usr/bin/python3: No module named pytest\n", "exception": jobs.TIMEOUT},
    ],
    "wrong_answer": [
        said(f"Done. {TASK}", 30) | logged("rate limit exceeded"),
        {"stdout": f"W: Failed to fetch http://mirror.invalid\n{jobs.FAILED}"},
        {"stdout": "W: Failed to fetch http://mirror.invalid\nexpected 42, got 41\n"},
        {"stdout": "test.sh: line 3: mytool: command not found\n"},
    ],
}


def test_kinds_of_failure_are_told_from_text_that_only_speaks_of_them(project):
    job = jobs.Job(project.root / "kinds")
    for category, cases in KINDS.items():
        for number, case in enumerate(cases):
            job.trial(f"{category}-{number}", 0.0, **case)
    for number, reward in enumerate([1, None, float("nan"), {"reward": None}, float("inf")]):
        error = ("ValueError", "broke") if reward is None else None
        jobs.Job(project.root / "odd", agent="other").trial(f"{number}", reward, exception=error)
    project.cli("import", project.root)
    found = {one["task"]: one["category"] for one in project.rows("failures", "--sweep", "kinds")}
    assert found == {f"{kind}-{n}": kind for kind in KINDS for n in range(len(KINDS[kind]))}
    assert "1 of 5 scored" in project.cli("report", "--sweep", "odd").out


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
    compared = project.cli("compare", "night", "lab/model-2", "--format", "json")
    assert "infrastructure faults with a reward (8) count" in compared.err
    assert project.rows("compare", "night", "lab/model-2", "--fair")[0]["tasks"] == 1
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
        found = [
            headlines[name][key]
            for key in ("with_result", "reward_sum", "harbor_mean", "scored_mean")
        ]
        figures = ("trials", "reward_sum", "mean_missing_reward_as_zero", "mean_scored_only")
        assert found == pytest.approx([job[key] for key in figures]), name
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
    told = project.cli("failures", "--sweep", "environment-failure").out
    assert all(words in told for words in ("0 of 5 scored", "infrastructure", "no ranking"))
