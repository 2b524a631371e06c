from pathlib import Path

import pytest

from scoreledger import FakeExecutor, HarborExecutor, InputError
from scoreledger.runner.executors.selection import ExecutorChoice, choose_executor
from scoreledger.runner.planning.sweep_file import read_sweep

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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("attempts", "atempts", "line 4: atempts: unknown key; did you mean 'attempts'?"),
        ("= 2", '= "two"', "line 4: attempts: expected a whole number, got text"),
        ("= 2", "= 0", "line 4: attempts: expected a whole number >= 1"),
        ("max_retries", "max_retry", "line 7: retry.max_retry: unknown key"),
        (
            "max_retries = 1",
            'causes = ["timeout"]',
            "line 7: retry.causes: 'timeout' is not an infra",
        ),
        ('"true"', "true", "line 10: agents[0].command: expected text, got true or false"),
        ('"numbers"', '"numbrs"', "line 3: tasks[0]: no task 'numbrs': did you mean 'numbers'?"),
        ("attempts = 2", 'budgets = ["soon"]', "line 4: budgets[0]: 'soon' is not a time budget"),
        ("attempts = 2", 'attempts = 99999\nmodels = ["a", "b"]', "that is 199,998 episodes"),
        ('tasks = ["numbers"]', "", "tasks is missing"),
        ("attempts = 2", "attempts = 2\nAttempts = 9", "'attempts' and 'Attempts' are one key"),
        ("attempts = 2", "attempts =\xa02", "line 4 has a no-break space"),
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


def test_a_given_executor_replaces_the_file_s_choice(project):
    project.task()
    executor = FakeExecutor()
    plan = read_sweep(project.write("sweep.toml", SWEEP), executor)
    assert [episode.executor for episode in plan.episodes] == [executor] * 2


def test_a_given_harbor_executor_takes_the_file_s_settings_but_not_another_environment_s():
    settings = {"timeout_multiplier": 2, "environment": {"override_cpus": 3}}
    in_file = ExecutorChoice(env="docker", harbor=settings)
    same, other = (HarborExecutor(env) for env in ("docker", "bubblewrap"))
    assert choose_executor(same, in_file, Path()).settings == settings
    assert choose_executor(other, in_file, Path()).settings == {"timeout_multiplier": 2}


def test_a_pasted_name_is_the_typed_one(project):
    project.task()
    pasted = project.write("sweep.toml", SWEEP.replace("grid", "cafe\u0301\xa0grid"))
    assert read_sweep(pasted, ExecutorChoice()).header.name == "caf\xe9 grid"


def test_a_field_of_the_environment_in_another_spelling_is_not_taken_for_an_option():
    executor = HarborExecutor("docker", environment={"Override-CPUs": 2})
    assert executor.settings == {"environment": {"override_cpus": 2}}
