"""`run` with the flags of `harbor run`, in this process. Nothing runs."""

import shlex

import pytest
import typer
from harbor.cli.jobs import start as harbor_start

from scoreledger import InputError
from scoreledger.cli import execute_plan, harbor_flags
from scoreledger.cli.app import app
from scoreledger.cli.harbor_flags import HarborFlags
from scoreledger.runner.planning.harbor_job import HarborJob
from tests.docs.parsing import parse
from tests.support.harbor_jobs import write_dataset
from tests.support.project import Project

OURS = typer.main.get_command(app)
_ONLY_RUN = typer.Typer(add_completion=False)
_ONLY_RUN.command()(harbor_start)
HARBOR = typer.main.get_command(_ONLY_RUN)
SHARED = {"-a", "--agent", "-m", "--model", "-e", "--env", "-k", "--max-retries"}
SHARED |= {"--timeout-multiplier", "--dry-run"}
VALUES = {
    "--path": "set",
    "--dataset": "mine@1.0",
    "--task": "org/a@3",
    "--repo": "example.org/org/evals -d mine@1.0",
    "--registry-url": "https://example.org/registry.json -d mine",
    "--registry-path": "registry.json -d mine@1.0 -l 2",
    "--task-git-url": "https://example.org/evals.git -p set/a1",
    "--task-git-commit": "abc --task-git-url https://example.org/evals.git -p set/a1",
    "--include-task-name": "'a*' -i b1 -d org/set",
    "--exclude-task-name": "a1 -p set",
    "--n-tasks": "2 -p set",
    "--retry-include": "OSError",
    "--retry-exclude": "ApiError",
    "--agent-kwarg": "a=True --ak b=[1] --ak c=text",
    "--agent-env": "A=1",
    "--verifier-env": "A=true",
    "--environment-kwarg": "a=None",
    "--verifier-kwarg": "a=1.5",
    "--api-format": "openai_responses",
    "--load-trajectory": "/t.json",
    "--mcp-config": "mcp.json",
    "--override-tpu": "v6e=2x4",
    "--cpus": "ignore",
    "--memory": "limit",
    "--mounts": """'[{"type": "bind", "source": "/a", "target": "/b"}]'""",
    **{f"--allow-{who}-host": "example.org" for who in ("agent", "environment", "verifier")},
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_dataset(Project(tmp_path))


@pytest.fixture
def run(project, monkeypatch):
    """Gives the plan that `run` would carry out."""
    plans = []
    monkeypatch.setattr(execute_plan, "execute_plan", lambda plan, *_, **__: plans.append(plan))

    def planned(line):
        OURS.main(["run", *shlex.split(line)], standalone_mode=False)
        return plans.pop()

    return planned


def names_of(command):
    return {name for one in command.params for name in (*one.opts, *one.secondary_opts)}


def test_each_of_harbor_s_flags_is_taken_or_refused_with_a_fix():
    taken = {name for flag in harbor_flags.TAKEN for name in flag.names.replace("/", " ").split()}
    assert sorted([*taken, *SHARED, "-n", *harbor_flags.REFUSED]) == sorted(names_of(HARBOR))
    assert names_of(OURS.commands["run"]) & names_of(HARBOR) == {*taken, *SHARED, "-n"}


@pytest.mark.parametrize("flag", harbor_flags.TAKEN, ids=lambda flag: flag.name)
def test_a_flag_gives_the_job_that_it_gives_in_harbor(project, monkeypatch, flag):
    project.write("mcp.json", '{"mcpServers": {"mine": {"command": "serve"}}}')
    value = "" if flag.kind == "switch" else VALUES.get(flag.name, "3")
    words = [flag.names.split()[-1].rpartition("/")[2], *shlex.split(value)]
    monkeypatch.setattr("harbor.cli.jobs._execute_job", lambda config, **_: config)
    theirs = HARBOR.main(words, standalone_mode=False)
    given = {key: one if one != () else None for key, one in parse(["run", *words])[1].items()}
    flags = HarborFlags.taken_from(given)
    ours = HarborJob(flags.job({}, has_targets=False)[0], flags.error).config
    assert ours == theirs
    assert flag.name != "--job-name" or ours.job_name == theirs.job_name


def test_harbor_s_line_plans_what_ours_does(run):
    theirs = run(
        "-p set -i 'a*' -i 'c*' -x a2 -a nop --n-attempts 2 --n-concurrent 8 -r 1 --job-name mine "
        "--ae SEED=1 --agent-arg 'env={\"A\": 2}' --override-cpus 2 -yq "
        "--env-arg override_gpus=1"
    )
    ours = run(
        "set/a1 set/c1 -a nop -n 2 --concurrent 8 --max-retries 1 --name mine "
        '--agent-arg \'env={"SEED": 1, "A": 2}\' --env-arg override_cpus=2 '
        "--env-arg override_gpus=1"
    )
    assert (theirs.id, theirs.header, theirs.stated_concurrency) == (ours.id, ours.header, 8)
    assert len(theirs.episodes) == 4


def test_filters_narrow_our_own_tasks_as_they_do_a_dataset(run):
    for filters, tasks in (("-i '?1' -x 'b*'", ["a1", "c1"]), ("-x a1 -l 2", ["a2", "b1"])):
        for source in ("set", "-p set"):
            found = run(f"{source} {filters} --fake")
            assert [episode.spec.task for episode in found.episodes] == tasks


def test_each_model_gets_the_agent_and_its_arguments(run):
    found = run("set/a1 --fake -a mine -m x/one -m x/two --ak name=True --effort high")
    kwargs = {"name": True, "reasoning_effort": "high"}
    assert [(e.spec.agent, e.spec.model, e.launcher.config["kwargs"]) for e in found.episodes] == [
        ("mine", model, kwargs) for model in ("x/one", "x/two")
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-p set -n 8", "beside --path say which: --concurrent 8 or --attempts 8"),
        ("set -n 8 --ak a=1", "beside --agent-kwarg say which"),
        ("set -n 8 -m a -m b", "beside a second --model say which"),
        ("set -n 8 -k 2", "use --concurrent"),
        ("set -n 8 --attempts 2", "use --concurrent"),
        ("set -k 2 --n-attempts 3", "--n-attempts sets what another of these flags does"),
        ("set -p set", "--path takes the place of TASK"),
        ("-p set -d mine@1.0", "name the tasks in one way"),
        ("--registry-path registry.json", "name the tasks in one way"),
        ("-p nowhere", "--path: there is no folder nowhere"),
        ("-l 2", "name a TASK"),
        ("", "name a TASK"),
        ("set -i a11", "did you mean 'a1'?"),
        ("set -l 0", "the filters leave no task"),
        ("set -l two", "--n-tasks takes a whole number"),
        ("set -r many", "-r: Harbor refuses it"),
        ("set -r 101", "-r: it must be between 0 and 100"),
        ("set --ae TOKEN", "--agent-env takes KEY=VALUE"),
        ("set --mounts [", "--mounts: Expecting value"),
        ("set --mcp-config none.json", "--mcp-config: .* No such file"),
    ],
)
def test_a_mistake_is_refused(run, line, message):
    with pytest.raises(InputError, match=message):
        run(f"{line} --fake")


def test_a_bare_n_keeps_its_meaning_and_says_so_where_harbor_s_may_be_meant(run, capsys):
    assert len(run("set/a1 -a nop -n 8").episodes) == 8
    assert "-n 8 runs each task 8 times" in capsys.readouterr().err
    for clear in ("--attempts 8", "-n 8 --concurrent 2", "-n 8 --fake"):
        run(f"set/a1 -a nop {clear}")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -c job.yaml", "`scoreledger sweep FILE`"),
        ("run set --jobs-dir=out", "Harbor's --jobs-dir is not supported here: results go to"),
        ("sweep job.yaml -n 8", "Harbor's -n is --concurrent here"),
        ("sweep job.yaml -a nop", "put that setting in the file"),
    ],
)
def test_a_flag_that_a_command_lacks_is_named_with_its_fix(line, message):
    with pytest.raises(typer.TyperException) as refusal:
        parse(line.split())
    assert message in harbor_flags.why_unknown(refusal.value)


def test_help_lists_none_of_them_as_an_option(capsys):
    parse(["run", "--help"])
    listed = capsys.readouterr().out.partition("Options:")[2].split()
    assert "--budget" in listed
    assert not {flag.name for flag in harbor_flags.TAKEN} & set(listed)
