"""What is settled, or refused, before anything runs."""

import json
import os
import shutil

import pytest

from scoreledger import Budget, HarborExecutor, InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.runner.agents.from_log import launcher_for_resume
from scoreledger.runner.harbor.host.preflight import probe_agent
from scoreledger.runner.harbor.task_copy import unset_mount_variables
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.planning.from_log import LogPlanner
from scoreledger.runner.planning.log_plan import log_plan
from scoreledger.runner.planning.plan import check_machine, make_plan, plan_episode
from scoreledger.runner.tasks.catalogue import Catalogue
from scoreledger.runner.tasks.task import load_task
from tests.support.sandboxes import Ground, needs_bubblewrap


def plan(project, task, agent, budget=None, env="bubblewrap", **overrides):
    executor = HarborExecutor(env, **overrides)
    described = executor.describe(agent, project.root)
    return plan_episode(executor, load_task(project.root / task), described, budget or Budget(), {})


def test_without_an_engine_the_error_names_the_alternatives(project):
    nowhere = {"DOCKER_HOST": f"unix://{project.root}/no.sock"}
    result = project.cli("run", "circle-packing", "--agent", "oracle", code=2, **nowhere)
    assert all(way in result.err for way in ("Docker", "--env bubblewrap", "--local"))
    assert not project.lab.exists()


@needs_bubblewrap
async def test_a_resume_gives_each_sweep_its_own_environment(project):
    task = Ground(project).plain_task("plain", "true")
    episodes = [
        plan(project, task, {"name": "nop"}, env=env) for env in ("bubblewrap", "harbor_kit:Remote")
    ]
    plans = [make_plan("run", [episode], RetryPolicy(), Pacing()) for episode in episodes]
    folder = LabFolder.at(project.lab)
    with services_for(folder):
        async with open_session(folder) as session:
            plans = [await log_plan(session, one) for one in plans]
            async with replay_lab(folder) as replay:
                replanner = LogPlanner(replay, project.root)
                left = [
                    await replanner.remainder(one.id, [one.episodes[0].spec.id]) for one in plans
                ]
    assert [one.episodes[0].executor.isolation for one in left] == [
        "bubblewrap",
        "harbor_kit:Remote",
    ]


@pytest.mark.parametrize(
    ("agent", "overrides", "seconds"),
    [
        ({}, {"timeout_multiplier": 2}, 200),
        ({}, {"timeout_multiplier": 2, "agent_timeout_multiplier": 3}, 300),
        ({"override_timeout_sec": 50}, {"timeout_multiplier": 2}, 100),
    ],
)
def test_time_is_resolved_as_harbor_does_and_a_budget_is_exact(project, agent, overrides, seconds):
    task = Ground(project).plain_task("plain", "true", "[agent]\ntimeout_sec = 100")
    agent = {"name": "nop"} | agent
    assert plan(project, task, agent, **overrides).spec.limits.time_sec == seconds
    assert plan(project, task, agent, Budget("9s"), **overrides).spec.limits.time_sec == 9


def test_settings_are_part_of_the_identity_and_their_secrets_are_not(project):
    task = Ground(project).plain_task("plain", "true")

    def spec(**overrides):
        return plan(project, task, {"name": "nop"}, **overrides).spec

    assert spec().id == spec(timeout_multiplier=1).id != spec(env="docker").id
    two, also_two = (spec(environment={"override_cpus": cpus}) for cpus in (2, "2"))
    assert spec().id != two.id == also_two.id
    first, second = (spec(verifier={"env": {"LLM_KEY": key * 20}}) for key in "ab")
    assert first.id == second.id
    assert first.settings == {"verifier": {"env": {"LLM_KEY": "${LLM_KEY}"}}}


def test_a_user_s_agent_is_known_by_its_code_which_comes_back_from_the_log(project, tmp_path):
    module = project.write("mine.py", "# one")

    def describe():
        return HarborExecutor().describe({"name": "mine:Agent"}, project.root)

    first = describe()
    module.write_text("# two")
    assert describe().digest != first.digest
    with pytest.raises(InputError, match="has changed since"):
        launcher_for_resume(first.record, tmp_path)
    module.unlink()
    (scratch := tmp_path / "scratch").mkdir()
    assert (launcher_for_resume(first.record, scratch).folder / "mine.py").read_text() == "# one"


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ({"name": "claude-cod"}, {}, "did you mean 'claude-code'"),
        ({"name": "missing:Agent"}, {}, "No module named 'missing'"),
        ({"name": "claude-code", "max_turn": 3}, {}, "did you mean 'max_turns'"),
        ({"name": "gemini-cli"}, {"budget": Budget(max_tokens=9)}, "--max-tokens cannot.*gateway"),
        ({"name": "nop", "gateway": "no"}, {}, "gateway must be true or false"),
        ({"name": "codex", "model_info": {"output_cost_per_token": "$3"}}, {}, "for one token"),
        ({"name": "codex", "model_info": {"output_cost_per_token": 1}}, {}, "lacks input_cost"),
        ({"name": "codex", "model_info": {"input_cost_per_tokn": 1}}, {}, "did you mean 'input_"),
        ({"name": "nop"}, {"budget": Budget(max_submissions=1)}, "--max-evals cannot"),
        ({"name": "oracle"}, {}, "no solution/solve.sh"),
        ({}, {}, "name an agent"),
        ({"name": "nop"}, {"env": "bubblewarp"}, "did you mean 'bubblewrap'"),
        ({"name": "nop"}, {"timeout_multiplyer": 2}, "did you mean 'timeout_multiplier'"),
        ({"name": "nop"}, {"timeout_multiplier": 0}, "above 0"),
        ({"name": "nop"}, {"environment": {"rootfs": "/no/such"}}, "no root filesystem"),
        ({"name": "nop"}, {"environment": {"image": "ubuntu"}}, "image.*'real'"),
        ({"name": "nop"}, {"environment": {"image": "real", "base": "/"}}, "only one of"),
        ({"name": "nop"}, {"environment": {"base_images": {"a": "b"}}}, "no option 'base_images'"),
    ],
    ids=range(18),
)
def test_a_mistake_is_refused_with_its_reason(project, agent, options, message):
    task = Ground(project).plain_task("plain", "true")
    with pytest.raises(InputError, match=message):
        check_machine([plan(project, task, agent, **options)])


@pytest.mark.parametrize("name", ["claude-code", "codex", "steady"])
def test_a_probe_does_without_litellm_where_the_model_names_its_provider(
    project, monkeypatch, name
):
    provider = "openai" if name == "codex" else "anthropic"
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "any")
    config = {"name": name, "model_name": f"{provider}/mine"}
    launcher = HarborExecutor().describe(config, project.root).launcher
    project.write("litellm.py", "raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    upstream = probe_agent(launcher).upstream
    assert (upstream.provider, upstream.key) == (provider, None)
    launcher = HarborExecutor().describe(config | {"gateway": False}, project.root).launcher
    assert probe_agent(launcher).price_is_unchecked


@needs_bubblewrap
def test_a_missing_key_is_named_before_anything_starts(project, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "")
    task = Ground(project).plain_task("plain", "true")
    episode = plan(project, task, {"name": "steady", "model_name": "openrouter/mine"})
    with pytest.raises(InputError, match=r"cannot start steady.*OPENROUTER_API_KEY"):
        check_machine([episode])


@pytest.mark.thorough
def test_a_limit_on_dollars_needs_a_price_also_after_a_budget_without_one(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "any")
    executor = HarborExecutor("bubblewrap")
    task = load_task(project.root / Ground(project).plain_task("plain", "true"))
    agent = executor.describe({"name": "codex", "model_name": "openai/mine"}, project.root)
    plan_episode(executor, task, agent, Budget(max_tokens=9), {})
    with pytest.raises(InputError, match="price of openai/mine is not known"):
        plan_episode(executor, task, agent, Budget(max_cost_usd=1), {})
    settings = {"name": "codex", "model_name": "openai/mine", "gateway": False}
    plan_episode(executor, task, agent := executor.describe(settings, project.root), Budget(), {})
    with pytest.raises(InputError, match="no price"):
        plan_episode(executor, task, agent, Budget(max_cost_usd=1), {})


_OFFLINE_STEP = """
    [[steps]]
    name = "a"
    [[steps]]
    name = "b"
    agent.network_mode = "no-network"
"""


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[environment]\ngpus = 1", "a GPU"),
        ('[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["a.example"]', "allowlist"),
        (_OFFLINE_STEP, "changes between the agent's steps"),
        ('[environment]\ncpus = "many"', "Harbor refuses its task.toml: environment.cpus"),
    ],
)
def test_a_task_that_bubblewrap_cannot_honour_is_refused_by_name(project, toml, message):
    for step in "ab":
        project.write(f"plain/steps/{step}/instruction.md", "Wait.")
    with pytest.raises(InputError, match=message):
        plan(project, Ground(project).plain_task("plain", "true", toml), {"name": "nop"})


@needs_bubblewrap
def test_only_a_task_that_needs_its_real_image_needs_a_builder(project, monkeypatch):
    simple = Ground(project).plain_task("simple", "true")
    other = Ground(project).plain_task("other", "true", dockerfile="RUN apt-get install gcc")
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "buildah" else which(name))
    check_machine([plan(project, simple, {"name": "nop"})])
    with pytest.raises(
        InputError, match=r"real image because of RUN apt-get \(line 3.*install buildah"
    ):
        check_machine([plan(project, other, {"name": "nop"})])
    with pytest.raises(InputError, match=r"real image because of image=real.*install buildah"):
        check_machine([plan(project, simple, {"name": "nop"}, environment={"image": "real"})])


@pytest.mark.parametrize(("toml", "line"), [('[agent]\nuser = "alice"', ""), ("", "USER alice")])
def test_root_takes_another_user_s_place_only_when_asked_to(project, toml, line):
    task = Ground(project).plain_task("plain", "true", toml, line)
    with pytest.raises(InputError, match=r"other than root \(alice\).*as_root=true"):
        plan(project, task, {"name": "nop"})
    spec = plan(project, task, {"name": "nop"}, environment={"as_root": True}).spec
    assert spec.settings == {"environment": {"kwargs": {"as_root": True}}}


def test_a_mount_by_a_variable_that_is_not_set_is_refused(project, monkeypatch):
    task = project.root / Ground(project).plain_task("plain", "true")
    mounts = [
        "${TEST_DATA}/1:/1",
        "$IN_FILE:/2",
        "${HAS_DEFAULT:-.}:/3",
        "${HOST_ARTIFACTS_PATH}:/4",
    ]
    compose = {"services": {"judge": {"volumes": mounts}}}
    project.write("plain/environment/docker-compose.yaml", json.dumps(compose))
    project.write("plain/environment/.env", "IN_FILE=/data")
    assert unset_mount_variables(task, is_judged=False) == ["TEST_DATA"]
    with pytest.raises(InputError, match=r"by \$TEST_DATA, which is not set"):
        check_machine([plan(project, "plain", {"name": "nop"}, env="docker")])
    monkeypatch.setenv("TEST_DATA", "/data")
    assert not unset_mount_variables(task, is_judged=False)


def test_a_runner_s_copy_of_a_judged_task_has_no_scorer_and_no_hidden_file(project):
    task = Ground(project).task(final="def grade(path): ...", hidden=["environment/held"])
    project.write(f"{task}/environment/held", "")
    paths = load_task(project.root / task).setup_paths()
    assert paths == ["environment/Dockerfile", "instruction.md", "task.toml"]


def test_a_registry_id_gives_its_tasks(project, monkeypatch):
    task = project.root / Ground(project).plain_task("listed", "true")
    entry = {"name": "mine", "version": "1.0", "description": ""}
    entry["tasks"] = [{"name": "listed", "path": str(task)}]
    monkeypatch.setitem(
        os.environ, "SCORELEDGER_REGISTRY", str(project.write("registry.json", json.dumps([entry])))
    )
    assert Catalogue().resolve("mine@1.0") == [task]
    with pytest.raises(InputError, match="registry did not return it"):
        Catalogue().resolve("mine@2.0")
