"""Harbor's job configs, read in this process. Nothing runs."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
import yaml
from harbor.models.job.config import DatasetConfig, JobConfig, RetryConfig
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, VerifierConfig

from scoreledger import FakeExecutor, HarborExecutor, InputError, Lab
from scoreledger.api.plans import plan_sweep
from scoreledger.ledger.episode_spec import RetryPolicy
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.harbor.job_config import REFUSED
from scoreledger.runner.planning.harbor_job import HarborJob
from scoreledger.runner.tasks.task import load_task
from tests.support.boards import Maintainer
from tests.support.harbor_jobs import write_dataset
from tests.support.project import Project

JOB = """\
job_name: nightly
n_attempts: 2
retry:
  max_retries: 1
environment:
  type: docker
agents:
  - name: oracle
  - name: nop
    env:
      SEED: "1"
datasets:
  - path: set
    exclude_task_names: [b*]
"""
SECRET = "Zq81hQw7Lm20pXv4"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_dataset(Project(tmp_path))


def plan(text, name="job.yaml", chosen=None, **options):
    Path(name).write_text(text if isinstance(text, str) else yaml.safe_dump(text))
    return plan_sweep(Path(name), chosen or ExecutorChoice(), **options)


def job(**changes):
    return yaml.safe_load(JOB) | changes


def tasks_of(**changes):
    found = plan(job(n_attempts=1, agents=[{"name": "nop"}], **changes))
    return [episode.spec.task for episode in found.episodes]


def test_a_job_gives_its_trials_in_harbor_s_order(project):
    found = plan(JOB)
    assert [(e.spec.attempt, e.spec.task, e.spec.agent) for e in found.episodes] == [
        (attempt, task, agent)
        for attempt in (0, 1)
        for task in ("a1", "a2", "c1")
        for agent in ("oracle", "nop")
    ]
    assert (found.header.name, found.header.retry.max_retries) == ("nightly", 1)


def test_every_way_to_write_a_job_gives_the_same_sweep(project):
    saved = JobConfig.model_validate(job()).model_dump_json(indent=4)
    old = job(orchestrator={"type": "local", "retry": {"max_retries": 1}}, plugins=[])
    del old["retry"]
    merged = JOB.replace("- name: oracle", "- <<: *base\n    name: oracle")
    ids = {
        plan(JOB).id,
        plan(old).id,
        plan(f"x-base: &base {{name: nop}}\n{merged}").id,
        plan("\ufeff" + JOB.replace("\n", " \r\n"), "JOB.YML").id,
        plan(saved, "job.json").id,
        plan_sweep(project.write("jobs/nightly/config.json", saved).parent, ExecutorChoice()).id,
    }
    assert len(ids) == 1


def test_a_job_and_a_sweep_file_share_their_episodes(project):
    agents = [{"name": "oracle"}, {"name": "nop", "env": {"SEED": 1}}]
    sweep = json.dumps({"tasks": ["set/[ac]*"], "agents": agents, "attempts": 2})
    ids = [[e.spec.id for e in one.episodes] for one in (plan(sweep, "sweep.json"), plan(JOB))]
    assert ids[0] == ids[1]


def test_paths_start_from_the_current_folder_and_an_unnamed_job_has_its_file_s_name(project):
    (project.root / "configs").mkdir()
    found = plan({"tasks": [{"path": "set/a1"}]}, "configs/smoke.yaml")
    [episode] = found.episodes
    assert (found.header.name, episode.spec.agent) == ("smoke", "oracle")
    assert (found.header.retry.max_retries, found.stated_concurrency) == (0, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_attempts", "n_atempts", "line 2: n_atempts: unknown key; did you mean 'n_attempts'?"),
        ("n_attempts", "N_ATTEMPTS", "line 2: N_ATTEMPTS: unknown key; did you mean 'n_attempts'?"),
        ("max_retries", "max_retry", "line 4: retry.max_retry: unknown key; did you mean 'max_r"),
        ("- name: nop", "- nane: nop", "line 9: agents[1].nane: unknown key; did you mean 'name'?"),
        ("- path", "- paht", "line 13: datasets[0].paht: unknown key; did you mean 'path'?"),
        ("exclude_task_names", "exclude", "line 14: datasets[0].exclude: unknown key"),
        ("retry:", "orchestrator:\n  n_concurent_trials: 1\nretry:", "mean 'n_concurrent_trials'"),
        ("retry:", "artifacts: [{sorce: /a}]\nretry:", "[0].sorce: unknown key; did you mean 'sou"),
        ("type: docker", "mounts: [{type: bind, sorce: a, target: /a}]", "did you mean 'source'?"),
        ('"1"', "1", "line 11: agents[1].env.SEED: Harbor refuses it: Input should be a valid str"),
        ("path: set", "name: x\n    version: 2.0", "version: Harbor refuses it: Input should be"),
        ("path: set", "path: sets", "line 13: datasets[0]: there is no folder sets; as in Harbor"),
        ("path: set", "path: set/a1", "set/a1 is a task, not a folder of tasks"),
        ("exclude_task_names: [b*]", "task_names: [z]", "No tasks matched the filter(s) ['z']"),
        ("[b*]", "['*']", "the filters leave none"),
        ("path: set", "name: org/set", "$SCORELEDGER_REGISTRY is set"),
        ("retry:", "tasks: [{name: a1}]\nretry:", "line 3: tasks: a task's name is ORG/NAME"),
        ("retry:", "tasks: [{path: set}]\nretry:", "set has no task.toml"),
        ("n_attempts: 2", "n_attempts: 99999", "that is 599,994 episodes"),
        ("n_attempts: 2", "n_concurrent_trials: 1001", "between 0 and 1,000"),
        ("n_attempts: 2", "timeout_multiplier: .nan", "finite numbers"),
        ("n_attempts: 2", "metrics: [{type: max}]", "line 2: metrics[0].type: reports give no max"),
        ('"1"', "${NOT_SET}", "line 11: agents[1].env.SEED: it needs $NOT_SET"),
        (
            "retry:",
            "n_attempts: 9\nretry:",
            "line 3: it is not valid YAML: 'n_attempts' is given tw",
        ),
        ("  max_retries", "\tmax_retries", "line 4: it is not valid YAML"),
        ("max_retries: 1", "include_exceptions: [OSERROR]", "did you mean 'OSError'?"),
        ("max_retries: 1", "exclude_exceptions: [ApiError.]", "did you mean 'ApiError'?"),
        ("retry:", "---\nretry:", "expected a single document"),
        ("nightly", "!!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("nightly", "!!bool perhaps", "is not valid YAML"),
        ("nightly", "&a [*a]", "holds an alias of itself"),
        ("nightly", "[" * 600, "nested too deeply"),
        (JOB, "", "must hold a job's settings"),
        (JOB, "n_attempts: 1", "names no datasets and no tasks"),
        (JOB, "task: {path: a}\nagent: {}", "it is one trial's config"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_with_its_place(project, old, new, message):
    with pytest.raises(InputError) as refusal:
        plan(JOB.replace(old, new))
    assert message in str(refusal.value)


def test_json_names_its_lines_too_and_takes_no_key_twice(project):
    text = json.dumps(job(), indent="\t")
    with pytest.raises(InputError, match=r"line 15: agents\[1\].nane: unknown key"):
        plan(text.replace('"name": "nop"', '"nane": "nop"'), "job.json")
    with pytest.raises(InputError, match="'n_attempts' is given twice"):
        plan(text.replace("{", '{"n_attempts": 9,', 1), "job.json")


_WHEN_REFUSED = {
    "install_only": True,
    "skip_credential_checks": True,
    "user_agent": {"name": "nop", "bridge": {"kind": "acp"}},
    "source_jobs": [{"action": "diff", "type": "local", "path": "old"}],
    "verifier.disable": True,
    "environment.stream": True,
}


@pytest.mark.parametrize("place", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(project, place):
    table, _, key = place.rpartition(".")
    given = {key: _WHEN_REFUSED[place]}
    with pytest.raises(InputError, match=rf"line \d+: {place}: .*remove it"):
        plan(job(**({table: given} if table else given)))


_PHASES = ("", "agent_", "verifier_", "agent_setup_", "environment_build_")
_LOGS = {"include_logs": ["*.txt"], "exclude_logs": ["*.log"]}
_HOSTS = {"extra_allowed_hosts": ["example.org"]}
# A value for each field that goes to Harbor's trial as it is.
_FOR_THE_TRIAL = {
    JobConfig: {f"{phase}timeout_multiplier": 2.0 for phase in _PHASES}
    | {"override_error_policy": {"OSError": {"should_grade": False}}, "artifacts": ["/a"]}
    | {"extra_instruction_paths": ["more.md"], "extra_instructions": ["Be brief."]},
    EnvironmentConfig: {
        f"override_{what}": 2 for what in ("cpus", "memory_mb", "storage_mb", "gpus")
    }
    | {"override_tpu": {"type": "v6e", "topology": "2x4"}, "force_build": True, "delete": False}
    | {"cpu_enforcement_policy": "limit", "memory_enforcement_policy": "ignore", **_HOSTS}
    | {"mounts": [{"type": "bind", "source": "/a", "target": "/b"}]}
    | {"extra_docker_compose": ["more.yaml"], "env": {"A": "1"}, "kwargs": {"a": 1}},
    VerifierConfig: {"override_timeout_sec": 9.0, "max_timeout_sec": 8.0, **_LOGS, **_HOSTS}
    | {"env": {"A": "1"}, "import_path": "mine:Verifier", "kwargs": {"a": 1}},
    AgentConfig: {"name": "mine", "import_path": "mine:Agent", "model_name": "openai/m", **_LOGS}
    | {"base_url": "http://localhost:1", "model_api_key_name": "MINE", "skip_model_parsing": True}
    | {
        "model_api_format": "openai_responses",
        "skills": ["set"],
        "resume_trajectory": True,
        **_HOSTS,
    }
    | {"override_timeout_sec": 9.0, "override_setup_timeout_sec": 7.0, "max_timeout_sec": 8.0}
    | {"load_trajectory": "t.json", "kwargs": {"name": "a"}, "env": {"A": "1"}}
    | {"mcp_servers": [{"name": "s", "transport": "stdio", "command": "serve"}]},
}
_FOR_THE_PLAN = {
    JobConfig: "job_name n_attempts n_concurrent_trials retry environment verifier agents datasets "
    "tasks metrics",
    RetryConfig: "max_retries include_exceptions exclude_exceptions min_wait_sec",
    EnvironmentConfig: "type import_path",
    AgentConfig: "n_concurrent concurrency_group",
    DatasetConfig: "path name version ref registry_url registry_path repo overwrite download_dir "
    "task_names exclude_task_names n_tasks",
    TaskConfig: "path git_url git_commit_id name ref overwrite download_dir",
}
_HARMLESS = {
    JobConfig: "schema_version jobs_dir debug quiet",
    RetryConfig: "wait_multiplier max_wait_sec",
    EnvironmentConfig: "suppress_override_warnings",
    TaskConfig: "source",
}
_PREFIXES = {JobConfig: "", EnvironmentConfig: "environment", VerifierConfig: "verifier"}


@pytest.mark.parametrize("model", [*_FOR_THE_PLAN, VerifierConfig])
def test_each_of_harbor_s_fields_is_honoured_harmless_or_refused(model):
    places = (place.rpartition(".") for place in REFUSED)
    refused = [key for table, _, key in places if table == _PREFIXES.get(model)]
    named = f"{_FOR_THE_PLAN.get(model, '')} {_HARMLESS.get(model, '')}".split()
    assert sorted([*_FOR_THE_TRIAL.get(model, ()), *named, *refused]) == sorted(model.model_fields)


def test_each_setting_of_a_trial_is_passed_on(project):
    settings = _FOR_THE_TRIAL[JobConfig] | {
        "environment": _FOR_THE_TRIAL[EnvironmentConfig],
        "verifier": _FOR_THE_TRIAL[VerifierConfig],
    }
    agent = _FOR_THE_TRIAL[AgentConfig]
    read = HarborJob(settings | {"agents": [agent]}, InputError)
    executor = HarborExecutor(read.environment(), **read.trial_settings())
    assert executor.settings == settings
    described = executor.describe(*read.agents(), project.root)
    assert described.launcher.config | {"override_timeout_sec": described.time_sec} == agent


def test_another_environment_keeps_the_job_s_variables_and_drops_its_options(project):
    environment = {"type": "daytona", "env": {"A": "1"}, "kwargs": {"region": "eu"}}
    for chosen in (ExecutorChoice(env="Bubblewrap"), HarborExecutor("bubblewrap")):
        spec = plan(job(environment=environment), chosen=chosen).episodes[0].spec
        assert (spec.isolation, spec.settings) == (
            "bubblewrap",
            {"environment": {"env": {"A": "1"}}},
        )


def test_an_agent_s_own_concurrency_holds_for_the_sweep_and_is_no_part_of_the_agent(project):
    limited = job(n_concurrent_trials=8, retry={"min_wait_sec": 30})
    limited["agents"][0] |= {"n_concurrent": 3, "concurrency_group": "openai"}
    found = plan(limited)
    assert (found.stated_concurrency, found.header.pacing.concurrency) == (3, 3)
    assert found.header.pacing.retry_wait_sec == 30
    assert found.episodes[0].spec.id == plan(JOB).episodes[0].spec.id


@pytest.mark.parametrize(
    ("retry", "overrides", "causes", "should_retry"),
    [
        ({"exclude_exceptions": ["AgentTimeoutError"]}, {}, RetryPolicy().causes, {}),
        ({"exclude_exceptions": ["ApiError"]}, {}, RetryPolicy().causes, {"ApiError": False}),
        ({"include_exceptions": ["OSError"]}, {}, (), {"OSError": True}),
        (
            {"include_exceptions": ["OSError"]},
            {"ApiError": {"should_retry": True}},
            (),
            {"ApiError": False, "OSError": True},
        ),
    ],
)
def test_the_filters_of_retries_decide_as_in_harbor(
    project, retry, overrides, causes, should_retry
):
    found = plan(job(retry=retry, override_error_policy=overrides))
    logged = (found.episodes[0].spec.settings or {}).get("override_error_policy", {})
    assert found.header.retry.causes == causes
    assert {name: one["should_retry"] for name, one in logged.items()} == should_retry


def test_trials_that_would_be_one_episode_are_told_of(project):
    said = []
    found = plan(job(agents=[{"name": "nop"}] * 2), warn=said.append)
    assert len(found.episodes) == 6
    assert said[0].startswith("left out 6 trials of Harbor's 12")


def test_a_masked_secret_is_taken_only_from_a_variable_that_fits_its_mask(project, monkeypatch):
    saved = JobConfig.model_validate(job(verifier={"env": {"MY_KEY": SECRET}})).model_dump_json()
    monkeypatch.setenv("MY_KEY", "the key of another provider")
    with pytest.raises(InputError, match=r"verifier.env.MY_KEY: Harbor masked this value"):
        plan(saved, "config.json")
    monkeypatch.setenv("MY_KEY", SECRET)
    spec = plan(saved, "config.json").episodes[0].spec
    assert spec.settings == {"verifier": {"env": {"MY_KEY": "${MY_KEY}"}}}


def test_variables_are_logged_as_text_or_by_name_and_never_with_what_harbor_would_mask(
    project, monkeypatch
):
    def logged(name, value):
        spec = plan(job(verifier={"env": {name: value}})).episodes[0].spec
        return spec.settings["verifier"]["env"][name]

    assert logged("MODE", "${MY_MODE:-fast}") == "fast"
    monkeypatch.setenv("MY_MODE", "slow")
    assert logged("MODE", "${MY_MODE:-fast}") == "${MY_MODE}"
    assert logged("GIT_AUTHOR_NAME", "Ada Lovelace") == "Ada Lovelace"
    assert logged("AUTH_MODE", "service_account") == "service_account"
    assert logged("API_KEY", SECRET) == "${API_KEY}"
    with pytest.raises(InputError, match="may be a secret, and it would be logged") as refusal:
        logged("MY_AUTH_VALUE", SECRET)
    assert SECRET not in str(refusal.value)
    monkeypatch.setenv("MY_AUTH_VALUE", SECRET)
    assert logged("MY_AUTH_VALUE", SECRET) == "${MY_AUTH_VALUE}"


def test_an_error_quotes_no_secret(project):
    for line in (f"API_KEY: {SECRET}: x", f"API_KEY: [{SECRET}]"):
        with pytest.raises(InputError, match="line 11") as refusal:
            plan(JOB.replace('SEED: "1"', line))
        assert SECRET not in str(refusal.value)


def test_harbor_finds_tasks_in_a_registry_file_and_in_git(project, monkeypatch):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "set"], ["commit", "-qm", "Add tasks"]):
        subprocess.run([*git, *words], check=True)
    url = project.root.as_uri()
    listed = [{"name": name, "path": f"set/{name}", "git_url": url} for name in ("c1", "b1", "a1")]
    registry = [{"name": "mine", "version": "1.0", "description": "", "tasks": listed}]
    project.write("registry.json", json.dumps(registry))
    dataset = {"name": "mine", "version": "1.0", "n_tasks": 2, "download_dir": "downloads"}
    assert tasks_of(datasets=[dataset | {"registry": {"path": "registry.json"}}]) == ["c1", "b1"]
    monkeypatch.setenv("SCORELEDGER_REGISTRY", "registry.json")
    task = {"path": "set/a2", "git_url": url, "download_dir": "downloads"}
    assert tasks_of(tasks=[task], datasets=[dataset | {"task_names": ["a*"]}]) == ["a2", "a1"]
    with pytest.raises(InputError, match=r"datasets\[0\]: .*2\.0"):
        tasks_of(datasets=[dataset | {"version": "2.0"}])


def test_a_task_in_harbor_s_cache_of_packages_has_its_name_and_not_its_digest(project):
    from harbor.models.task.id import PackageTaskId

    cached = PackageTaskId(org="org", name="hello", ref=f"sha256:{'ab' * 32}").get_local_path()
    folder = project.root.joinpath(*cached.parts[-3:])
    folder.parent.mkdir(parents=True)
    assert load_task((project.root / "set" / "a1").rename(folder)).name == "hello"


def test_a_lab_runs_a_job_and_holds_it_to_a_leaderboard_s_rules(project):
    rules = Maintainer(project, attempts=2, plain=True).path
    path = project.write("job.yaml", "datasets: [{path: tasks}]\nn_attempts: 2")
    rows = asyncio.run(Lab(project.lab, executor=FakeExecutor()).sweep(path))
    assert [row.task for row in rows] == ["first", "second"] * 2
    project.write("job.yaml", f"{path.read_text()}\ntimeout_multiplier: 2")
    with pytest.raises(InputError, match="on timeouts, so"):
        asyncio.run(Lab(project.root / "entry").sweep(path, rules=rules))
