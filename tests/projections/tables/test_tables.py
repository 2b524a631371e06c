import pytest

ENDINGS = """
    kind = os.environ["SCORELEDGER_MODEL"]
    if kind in ("passes", "passes late"):
        submit(1)
    if kind == "wrong_answer":
        submit(0)
    if kind == "invalid_submission":
        submit("return {'reward': 0, 'valid': False}")
    if kind == "verifier":
        submit("raise")
    if kind == "budget_exhausted":
        must("/usage", {"n_input_tokens": 10})
    if kind in ("timeout", "passes late", "budget_exhausted"):
        time.sleep(600)
    os._exit({"agent_crash": 1, "provider": 75, "environment": 127}.get(kind, 0))
"""
CATEGORIES = [
    *("environment", "verifier", "provider", "timeout", "budget_exhausted", "agent_crash"),
    *("no_submission", "invalid_submission", "wrong_answer"),
]


def test_each_ending_gets_its_category_and_only_a_fair_chance_earns_a_zero(project):
    project.task(success_threshold=1)
    sweep = f"""
        local = true
        tasks = ["numbers"]
        models = {[*CATEGORIES, "passes", "passes late"]}
        budgets = [{{ time = "6s", max_tokens = 10 }}]
        agents = [{{ command = "{project.agent(ENDINGS)}" }}]
        retry = {{ max_retries = 0 }}
    """
    project.cli("sweep", project.write("sweep.toml", sweep), code=1)
    episodes = {episode["model"]: episode for episode in project.sql("FROM episodes")}
    assert [episodes[name]["failure_category"] for name in CATEGORIES] == CATEGORIES
    assert [episodes[name]["reward"] for name in CATEGORIES] == [None] * 3 + [0] * 6
    late = episodes["passes late"]
    assert (late["reward"], late["failure_category"]) == (1, None)
    assert late["exception_type"] == "AgentTimeoutError"


def test_a_report_keeps_agents_models_and_budgets_apart(project):
    fake = ("run", "circle-packing", "--fake", "-n", 2)
    for flags in ((), ("--agent", "other"), ("--model", "m"), ("--max-cost", 1), ("--tag", "a=1")):
        project.cli(*fake, *flags)
    assert sorted(group["episodes"] for group in project.rows("report")) == [2, 2, 2, 4]
    groups = project.rows("report", "--by", "a")
    [tagged] = [group for group in groups if group["a"] == 1]
    [mean] = project.column("SELECT avg(reward) FROM episodes WHERE (tags ->> 'a') = '1'")
    assert (len(groups), tagged["mean"]) == (5, pytest.approx(mean))


def test_a_mean_shows_its_denominator(project):
    contents = ["1", "raise", "nan", "return {'reward': None}", "inf"]
    agent = project.local(f"submit({contents}[int(os.environ['SCORELEDGER_ATTEMPT'])])")
    assert "1 of 5" in project.cli("run", project.task(), *agent, "-n", 5, code=1).out
    [group] = project.rows("report")
    assert (group["mean"], group["unscored"]) == (1, {"verifier": 4})


def test_submissions_give_the_anytime_curve(project):
    agent = project.local("for value in ('raise', -2, 5, 'nan', 3): submit(value)")
    project.cli("run", project.task(), *agent)
    rows = project.sql("FROM submissions")
    assert [row["best"] for row in rows] == [None, -2, 5, 5, 5]
    times = [0, *(row["t"] for row in rows), project.episode()["used_sec"]]
    assert times == sorted(times)
    [trace] = project.rows("report", "--kind", "trace")
    assert (trace["submissions"], trace["scored"], trace["mean"]) == (5, 3, 2)


def test_a_submission_has_what_was_spent_before_it(project):
    agent = """
        submit(1)
        for value in (2, 3):
            must("/usage", {"n_input_tokens": 10, "n_output_tokens": 5, "cost_usd": 0.25})
            submit(value)
        must("/usage", {"n_input_tokens": 1000})
    """
    project.cli("run", project.task(), *project.local(agent))
    rows = project.sql("SELECT used_n_total_tokens, used_cost_usd FROM submissions ORDER BY n")
    assert [tuple(row.values()) for row in rows] == [(None, None), (15, 0.25), (30, 0.5)]
