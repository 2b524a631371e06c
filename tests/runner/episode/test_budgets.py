import pytest

from scoreledger import Budget, InputError
from scoreledger.runner.budget import as_budget
from tests.support.processes import find


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(2, 7200), ("0.5", 1800), ("90s", 90), ("30M", 1800), ("1h30m", 5400), (" 1 day ", 86400)],
)
def test_durations(given, seconds):
    assert as_budget(given).time_h * 3600 == pytest.approx(seconds)


def test_counts_and_dollars():
    budget = as_budget({"max_evals": "2k", "max_tokens": "1.5M", "max_cost": "$2.50"})
    assert budget == Budget(None, 2000, 1_500_000, 2.5)


@pytest.mark.parametrize("field", ["time_h", "max_evals", "max_tokens", "max_cost_usd"])
@pytest.mark.parametrize("value", [0, -1, "soon", "", float("nan"), float("inf"), True, "1e999"])
def test_a_bad_limit_is_refused(field, value):
    with pytest.raises(InputError, match="is not a"):
        Budget(**{field: value})


@pytest.mark.parametrize("field", ["time_h", "max_tokens", "max_cost_usd"])
def test_a_number_too_long_for_python_to_write_is_refused(field):
    with pytest.raises(InputError, match="'a huge number' is not a"):
        Budget(**{field: 10**5000})


@pytest.mark.parametrize("names", [("time", "time_h"), ("max_tokens", "MAX_TOKENS")])
def test_a_limit_that_is_given_under_two_names_is_refused(names):
    with pytest.raises(InputError, match="twice"):
        as_budget(dict(zip(names, (1, 2), strict=True)))


def test_max_evals_is_enforced_and_cannot_raise_the_task_s_limit(project):
    agent = project.local("note([call('/submit', n)[0] for n in range(4)])")
    task = project.task(max_submissions=2)
    project.cli("run", task, *agent, "--max-evals", 1)
    project.cli("run", task, *agent, "--max-evals", 3)
    assert project.notes() == [[200, 429, 429, 429], [200, 200, 429, 429]]


def test_the_deadline_ends_the_whole_tree_though_it_hides_and_ignores_sigterm(project):
    agent = project.local("""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            os.setsid()
            if os.fork():
                os._exit(0)
            note("a daemon runs")
        else:
            submit(4)
        time.sleep(600)
    """)
    project.cli("run", project.task(), *agent, "--budget", "4s")
    assert project.notes() == ["a daemon runs"]
    assert find(project.root, "agent") == []
    episode = project.episode()
    assert (episode["reward"], episode["used_sec"]) == (4, 4)
    assert (episode["exception_type"], episode["failure_category"]) == ("AgentTimeoutError", None)


@pytest.mark.parametrize(
    ("flags", "report", "refusal"),
    [
        (("--max-tokens", "1k"), {"n_input_tokens": 60, "n_output_tokens": 40}, "token"),
        (("--max-cost", "1"), {"cost_usd": 0.1}, "cost"),
    ],
)
def test_an_agent_is_stopped_when_its_tokens_or_dollars_run_out(project, flags, report, refusal):
    agent = project.local(f"""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for n in range(10):
            submit(n)
            must("/usage", {report})
        note(call("/submit", 99))
        time.sleep(600)
    """)
    project.cli("run", project.task(), *agent, *flags)
    assert project.notes() == [[429, {"error": f"{refusal} budget used up"}]]
    episode = project.episode()
    assert (episode["reward"], episode["cause"]) == (9, "budget_exhausted")
