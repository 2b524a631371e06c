import shutil

import pytest

from scoreledger import InputError
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.planning.sweep_file import read_sweep
from tests.support.processes import leftovers, until

SWEEP = """\
name = "grid"
local = true
tasks = ["numbers"]
attempts = 2

[retry]
max_retries = 1

[[agents]]
command = "true"
"""


def sweep_of(project, code, settings):
    project.task()
    agent = f'[[agents]]\ncommand = "{project.agent(code)}"'
    return project.write("sweep.toml", f'local = true\ntasks = ["numbers"]\n{settings}\n{agent}')


def test_it_crosses_everything_and_logs_the_whole_plan_first(project):
    for name in ("a", "b"):
        project.task(f"tasks/{name}")
    sweep = project.write(
        "grid.toml",
        """
        fake = true
        tasks = ["a", "b"]
        models = ["small", "large"]
        budgets = ["1m", { time = "1m", max_tokens = "2k" }]
        attempts = 2
        agents = [{ name = "one" }, { name = "two" }]
        """,
    )
    assert [row["action"] for row in project.rows("sweep", sweep, "--dry-run")] == ["run"] * 32
    assert not project.lab.exists()
    groups = project.rows("sweep", sweep)
    assert [(group["episodes"], group["scored"]) for group in groups] == [(2, 2)] * 16
    types = [event.type for event in project.events()]
    assert types[2:36] == ["sweep.planned", *["sweep.episode"] * 32, "episode.started"]
    assert types[-2:] == ["sweep.sealed", "checkpoint"]
    assert [row["action"] for row in project.rows("sweep", sweep, "--dry-run")] == ["skip"] * 32


def test_after_a_kill_at_three_of_five_exactly_two_run(project):
    code = """
        attempt = int(os.environ["SCORELEDGER_ATTEMPT"])
        note(attempt)
        if attempt == 3 and not RESUMED:
            time.sleep(600)
        submit(attempt)
    """
    command = project.start("sweep", sweep_of(project, code, "attempts = 5\nconcurrency = 1"))
    until(lambda: len(project.notes()) == 4)
    command.kill()
    assert leftovers(project.root) == []
    [status] = project.rows("status")
    assert [status[name] for name in ("finished", "interrupted", "planned")] == [3, 1, 1]
    [group] = project.rows("report")
    assert (group["scored"], group["episodes"]) == (3, 5)

    project.cli("resume")
    assert project.notes() == [0, 1, 2, 3, 3, 4]
    assert project.column("SELECT reward FROM episodes") == [0, 1, 2, 3, 4]


def test_a_retry_runs_only_what_was_lost_to_infrastructure_and_every_try_is_kept(project):
    code = """
        attempt = int(os.environ["SCORELEDGER_ATTEMPT"])
        note(attempt)
        if attempt >= 3 and not os.path.exists("mended"):
            raise SystemExit("openai.RateLimitError: Error code: 429")
        submit(attempt)
        assert attempt, "a zero and a crash are the agent's own"
    """
    sweep = sweep_of(project, code, "attempts = 5\nretry = { max_retries = 0 }")
    assert "--max-retries 1" in project.cli("sweep", sweep, code=1).err
    assert project.column("SELECT reward FROM episodes") == [0, 1, 2, None, None]

    project.write("mended", "")
    project.cli("sweep", sweep, "--max-retries", 1)
    assert sorted(project.notes()[5:]) == [3, 4]
    assert project.column("SELECT reward FROM episodes") == [0, 1, 2, 3, 4]
    causes = project.column("SELECT cause FROM tries ORDER BY cause")
    assert causes == ["agent_crash", *["completed"] * 4, *["provider"] * 2]


def test_retries_are_capped_and_blind_to_the_score(project):
    code = """
        for step in range(20):
            submit(100 - 50 * os.path.exists("notes.jsonl"))
        must("/usage", {"cost_usd": 1})
        note("a try")
        raise SystemExit("Your credit balance is too low to access the API.")
    """
    project.cli("sweep", sweep_of(project, code, "retry = { max_retries = 1, wait = 0 }"))
    assert project.sql("SELECT reward, cause, used_cost_usd AS cost FROM tries") == [
        {"reward": 100, "cause": "provider", "cost": 1},
        {"reward": 50, "cause": "provider", "cost": 1},
    ]
    episode = project.episode()
    assert (episode["reward"], episode["tries"], episode["cause"]) == (50, 2, "provider")


def test_credit_that_runs_out_after_good_steps_is_the_provider_s_fault(project):
    code = """
        for step in range(20):
            submit(0.5)
        raise SystemExit("Your credit balance is too low to access the API.")
    """
    task = project.task(success_threshold=1)
    project.cli("run", task, *project.local(code), "--max-retries", 0)
    assert project.episode()["failure_category"] == "provider"


def test_an_agent_that_never_starts_scores_none_and_ranks_nowhere(project):
    flags = ("--local", "--command", "no-such-agent", "-n", 5, "--max-retries", 0)
    assert "0 of 5" in project.cli("run", project.task(), *flags, code=1).out
    [group] = project.rows("report")
    assert (group["mean"], group["unscored"]) == (None, {"environment": 5})


def test_a_run_of_outages_pauses_the_sweep(project):
    code = "note(0); submit(1) if os.path.exists('mended') else os._exit(75)"
    settings = "attempts = 6\nconcurrency = 1\nretry = { pause_after = 2, wait = 0 }"
    result = project.cli("sweep", sweep_of(project, code, settings), code=1)
    assert "paused after 2 failures" in result.err
    assert len(project.notes()) == 2
    assert project.rows("status")[0]["status"] == "paused"

    project.write("mended", "")
    project.cli("resume")
    assert project.column("SELECT reward FROM episodes") == [1] * 6
    assert project.rows("status")[0]["status"] == "finished"


def test_the_same_sweep_from_another_folder_with_its_keys_reordered_runs_nothing(project):
    first = sweep_of(project, "submit(1)", "attempts = 2\ntags = { a = 1, b = 2 }")
    project.cli("sweep", first)
    elsewhere = project.root / "elsewhere"
    shutil.copytree(project.root / "numbers", elsewhere / "numbers")
    for script in ("agent.py", "kit.py"):
        shutil.copy(project.root / script, elsewhere)
    lines = first.read_text().replace("a = 1, b = 2", "b = 2, a = 1").splitlines()
    second = project.write("elsewhere/other.toml", "\n".join([*reversed(lines[:4]), *lines[4:]]))
    assert "skipped 2 episodes" in project.cli("sweep", second).err
    assert len(project.events("episode.started")) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("attempts", "atempts", "line 4: atempts: unknown key; did you mean 'attempts'?"),
        ("= 2", '= "two"', "line 4: attempts: expected a whole number, got text"),
        ("= 2", "= 0", "line 4: attempts: expected a whole number >= 1"),
        ("max_retries", "max_retry", "line 7: retry.max_retry: unknown key"),
        ("max_retries = 1", 'causes = ["timeout"]', "line 7: retry.causes: 'timeout' is no fault"),
        ('"true"', "true", "line 10: agents[0].command: expected text, got true or false"),
        ('"numbers"', '"numbrs"', "line 3: tasks[0]: no task 'numbrs': did you mean 'numbers'?"),
        ("attempts = 2", 'budgets = ["soon"]', "line 4: budgets[0]: 'soon' is not a time budget"),
        ("attempts = 2", 'attempts = 99999\nmodels = ["a", "b"]', "that is 199,998 episodes"),
        ('tasks = ["numbers"]', "", "tasks is missing"),
        ("[retry]", "[retry", "is not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_refused_with_its_place(project, old, new, message):
    project.task()
    with pytest.raises(InputError) as refusal:
        read_sweep(project.write("sweep.toml", SWEEP.replace(old, new)), ExecutorChoice())
    assert message in str(refusal.value)


def test_a_file_from_windows_reads_like_a_clean_one(project):
    project.task()
    saved = project.root / "saved.toml"
    text = SWEEP.replace("attempts", "Attempts").replace("max_retries", "max-retries")
    saved.write_text(text.replace("\n", " \r\n\r\n"), "utf-8-sig")
    assert (
        read_sweep(saved, ExecutorChoice()).id
        == read_sweep(project.write("clean.toml", SWEEP), ExecutorChoice()).id
    )
