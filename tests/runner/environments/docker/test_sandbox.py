import json
import subprocess
import sys

import psutil
import pytest

from tests.support.engine import (
    docker,
    left_on_engine,
    main_container,
    runs,
    unique,
    until_it_runs,
)
from tests.support.sandboxes import Ground, needs_bubblewrap, needs_docker, until_best

pytestmark = needs_docker


def with_settings(project, task, toml):
    with (project.root / task / "task.toml").open("a") as file:
        file.write(toml)


def test_a_task_s_limits_bind_its_agent_and_its_keys_are_on_no_command_line(project):
    ground, key = Ground(project, "docker"), unique("sk-planted")
    task = ground.task()
    with_settings(project, task, "cpus = 1\nmemory_mb = 128\n")
    agent = """
        import subprocess, sys
        assert os.environ["SOME_API_KEY"].startswith("sk-planted")
        def takes(megabytes):
            return not subprocess.call([sys.executable, "-c", f"b'x' * ({megabytes} << 20)"])
        assert takes(32) and not takes(512)
        assert [name for name in os.listdir("/sys/class/net") if name.startswith("eth")] == []
        submit(1)
        wait_for("seen")
    """
    flags = ground.flags(agent, SOME_API_KEY="${SOME_API_KEY}")
    command = project.start("run", task, *flags, SOME_API_KEY=key)
    until_best(command, 1)
    main = main_container(project)
    limits = docker("inspect", "--format={{.HostConfig.NanoCpus}} {{.HostConfig.Memory}}", main)
    assert limits == [str(10**9), str(128 * 2**20)]
    lines = [" ".join(one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"])]
    assert any(main in line and "SOME_API_KEY" in line for line in lines)
    assert not any(key in line for line in lines)
    docker("exec", main, "touch", "/app/seen")
    command.finish()
    assert project.episode()["cause"] == "completed"


def test_an_image_is_built_once_until_its_files_change(project):
    ground = Ground(project, "docker")
    task = ground.task(dockerfile="COPY number /number\n")
    project.write(f"{task}/environment/number", "1")
    project.write(f"{task}/environment/unique", unique("so that no earlier run has built it"))
    spy = project.write(
        "bin/docker",
        f'#!/bin/sh\n[ "$1" = build ] && [ "$2" != --help ] && echo >> {project.root}/builds\n'
        f'PATH="{project.env["PATH"]}" exec docker "$@"\n',
    )
    spy.chmod(0o755)
    project.env["PATH"] = f"{spy.parent}:{project.env['PATH']}"

    def run(*flags):
        agent = ground.flags('submit(Path("/number").read_text())')
        [row] = project.rows("run", task, *agent, *flags)
        return row["mean"], len((project.root / "builds").read_text())

    assert run("--attempts", 3) == (1, 1)
    project.write(f"{task}/instruction.md", "Another instruction makes another task.")
    assert run() == (1, 1)
    project.write(f"{task}/environment/number", "2")
    assert run() == (2, 2)
    assert run("--env-arg", "force_build=true") == (2, 3)


def test_a_user_other_than_root_reaches_the_judge_and_the_state(project):
    ground = Ground(project, "docker")
    task = ground.task(dockerfile="RUN useradd worker && chown worker /app\nUSER worker\n")
    agent = """
        assert os.getuid()
        (WORK / "mine").touch()
        with (STATE / "memory").open("a") as memory:
            memory.write("x")
        submit((STATE / "memory").stat().st_size)
    """
    flags = ground.flags(agent)
    assert [row["mean"] for row in project.rows("stream", "life", task, task, *flags)] == [1, 2]


_COUNTER = """
    services:
      main:
        depends_on: [counter]
      counter:
        build: {context: ., dockerfile: Dockerfile.counter, args: {REWARD: "0.25"}}
      unusual:
        build: {context: ., dockerfile: Dockerfile.counter, labels: [left=to-compose]}
"""


def test_a_verifier_hears_from_the_task_s_own_sidecar(project):
    ground = Ground(project, "docker")
    fetch = "import urllib.request as u; print(u.urlopen('http://counter:8000/n').read().decode())"
    test = f'until python3 -c "{fetch}" > /logs/verifier/reward.txt; do sleep 0.2; done'
    task = ground.plain_task(unique("served"), test)
    project.write(f"{task}/environment/docker-compose.yaml", _COUNTER)
    project.write(
        f"{task}/environment/Dockerfile.counter",
        "FROM python:3.12-slim\nARG REWARD\nRUN echo $REWARD > /n\nCMD python3 -m http.server",
    )
    project.cli("run", task, "--agent", "nop")
    assert (project.episode()["reward"], project.episode()["evidence"]) == (0.25, "reported")
    assert left_on_engine(project, task) == []


def test_a_separate_verifier_with_no_network_is_audited_and_exported_as_plain_docker(project):
    ground = Ground(project, "docker")
    toml = (
        'artifacts = ["/app/answer"]\n[verifier]\nenvironment_mode = "separate"\n'
        '[verifier.environment]\nnetwork_mode = "no-network"\n'
    )
    test = "test ! -e trick -a ! -e /sys/class/net/eth0 && cp answer /logs/verifier/reward.txt"
    task = ground.plain_task(unique("apart"), test, toml)
    agent = '(WORK / "answer").write_text("0.5"); (WORK / "trick").touch()'
    project.cli("run", task, *ground.flags(agent))
    [finding] = project.rows("audit")
    assert (finding["logged"], finding["result"]) == (0.5, "matches")
    assert left_on_engine(project, task) == []
    project.cli("export", "--to", "harbor", "--output", "jobs")
    [config] = project.root.glob("jobs/*/*/config.json")
    assert "scoreledger.runner" not in json.dumps(json.loads(config.read_text()).get("environment"))


def test_a_published_image_is_used_as_it_is_though_compose_could_build_one(project):
    ground, name = Ground(project, "docker"), unique("published")
    docker("tag", "python:3.12-slim", name)
    test = "test -e /built; echo $? > /logs/verifier/reward.txt"
    toml = f'[environment]\ndocker_image = "{name}"'
    task = ground.plain_task("plain", test, toml, dockerfile="RUN touch /built")
    project.write(f"{task}/environment/docker-compose.yaml", "services: {main: {build: .}}")
    [row] = project.rows("run", task, "--agent", "nop")
    docker("rmi", name)
    assert row["mean"] == 1


@pytest.mark.parametrize("main", ["{}", '{pid: "service:other"}'])
def test_nothing_is_ever_to_kill_all_processes_where_others_are_among_them(project, main):
    ground = Ground(project, "docker")
    task = ground.plain_task("plain", "echo 1 > /logs/verifier/reward.txt")
    other = '{image: "python:3.12-slim", command: [sleep, infinity]}'
    compose = f"services: {{main: {main}, other: {other}}}"
    project.write(f"{task}/environment/docker-compose.yaml", compose)
    command = project.start("run", task, *ground.flags('wait_for("seen")'))
    until_it_runs(project, "agent.py")
    assert runs(main_container(project), "kill -KILL -1") == ("pid" not in main)
    docker("exec", main_container(project), "touch", "/app/seen")
    command.finish()


def test_a_failed_build_says_why_and_leaves_nothing(project):
    ground = Ground(project, "docker")
    task = ground.plain_task(unique("broken"), "", dockerfile="RUN echo no such $((6*7)); exit 3\n")
    project.cli("run", task, "--agent", "nop", "--max-retries", 0, code=1)
    episode = project.episode()
    assert (episode["cause"], episode["exception_type"]) == (
        "environment",
        "SandboxBuildFailedError",
    )
    assert "no such 42" in episode["detail"]
    assert left_on_engine(project, task) == []


def test_too_few_cpus_come_with_the_remedy(project):
    task = Ground(project, "docker").plain_task("wide", "", "[environment]\ncpus = 4000")
    said = project.cli("run", task, "--agent", "nop", "--max-retries", 0, code=1).err
    assert f"override_cpus={docker('info', '--format={{.NCPU}}')[0]}" in said


@needs_bubblewrap
def test_a_lab_that_the_engine_cannot_see_needs_no_mount(project):
    """As where the engine is on another machine, or scoreledger in a container of its own."""
    (unseen := project.root / "unseen $HOME").mkdir()
    run = [sys.executable, "-m", "scoreledger", "run", "circle-packing", "--agent", "oracle"]
    done = subprocess.run(
        [
            "bwrap",
            "--dev-bind",
            "/",
            "/",
            "--tmpfs",
            unseen,
            *run,
            "--lab",
            unseen,
            "--format=json",
        ],
        capture_output=True,
        text=True,
    )
    assert [row["mean"] for row in json.loads(done.stdout)] == [0.75], done.stderr
    assert list(unseen.iterdir()) == []
