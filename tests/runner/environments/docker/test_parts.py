"""What needs no engine."""

import json
import os
import socket
import subprocess
import sys

import pytest

from scoreledger.judge.scoring.docker_image import task_image
from scoreledger.judge.scoring.sandboxes import SCORER_PROCESS
from scoreledger.ledger.episode_spec import Rules
from scoreledger.runner.environments.docker.environment import exec_command
from scoreledger.system.docker_images import Recipe


@pytest.fixture
def environment(project):
    return project.write("task/environment/Dockerfile", "FROM base").parent


def test_an_image_s_name_changes_with_all_that_a_build_reads(project, environment):
    def name(**build):
        return Recipe.of_service({"build": build}, environment).image_name()

    names = [name(), name(args={"A": "1"}), name(args=["A=2"]), name(target="first")]
    data = project.write("task/environment/deep/data", "1")
    for change in (
        lambda: None,
        lambda: data.write_text("2"),
        lambda: data.chmod(0o755),
        lambda: data.rename(data.with_name("other")),
        lambda: data.mkdir(),
    ):
        change()
        names.append(name())
    assert len(set(names)) == len(names)
    project.write("task/instruction.md", "It is no part of the image.")
    assert name() == names[-1]


@pytest.mark.parametrize(
    "build",
    [
        {"context": "../..", "dockerfile": "task/environment/Dockerfile"},
        {"dockerfile": "../../Dockerfile"},
        {"dockerfile": "absent"},
        {"args": ["FROM_THE_USER"]},
        {"args": {"FROM_THE_USER": None}},
        {"args": {"A": "${FROM_THE_USER}"}},
        {"network": "host"},
        7,
    ],
)
def test_a_build_that_reads_more_than_its_task_is_no_recipe(project, environment, build):
    project.write("Dockerfile", "FROM base")
    assert Recipe.of_service({"build": build}, environment) is None


def test_a_scorer_s_image_is_the_first_that_its_task_has(project, environment):
    def source(scorer="tests/score.py"):
        found = task_image(environment.parent, Rules(scorer=scorer)).source
        return found.dockerfile.parent.name if isinstance(found, Recipe) else found

    assert source() == "environment"
    project.write("task/task.toml", toml := '[environment]\ndocker_image = "published"\n')
    assert source() == "published"
    project.write("task/tests/Dockerfile", "FROM base")
    assert source() == "tests"
    project.write("task/task.toml", f'\ufeff{toml}[verifier.environment]\ndocker_image = "own"')
    project.write("task/environment/docker-compose.yaml", "services: {judge: {image: sidecar}}")
    assert (source(), source("environment/score.py")) == ("own", "sidecar")
    project.write("task/task.toml", 'verifier = 1\n[environment]\ndocker_image = "--privileged"')
    project.write("task/environment/docker-compose.yaml", "services: {judge: {build: {args: 1}}}")
    assert source("environment/score.py") == "tests"


@pytest.mark.parametrize("scorer", ["tests/score.py", "environment/score.py"])
def test_a_scorer_s_build_has_its_service_s_arguments_and_not_its_network(
    project, environment, scorer
):
    build = {"args": {"A": 1}, "network": "host"}
    service = "main" if scorer.startswith("tests") else "judge"
    compose = json.dumps({"services": {service: {"build": build}}})
    project.write("task/environment/docker-compose.yaml", compose)
    recipe = task_image(environment.parent, Rules(scorer=scorer)).source
    assert recipe.options == ("--build-arg=A=1",)


def test_keys_pass_beside_the_command_line_and_nothing_steers_the_client():
    given = {"SOME_API_KEY": "sk-1", "JUDGE_URL": "u", "PATH": "/x", "DOCKER_TOKEN": "d"}
    words, variables = exec_command("id", "true", None, given, None)
    assert [word.removeprefix("--env=") for word in words[2:6]] == [
        *("SOME_API_KEY", "JUDGE_URL", "PATH=/x", "DOCKER_TOKEN=d")
    ]
    assert variables == os.environ | {"SOME_API_KEY": "sk-1", "JUDGE_URL": "u"}


def test_a_container_s_worker_takes_any_bytes_and_ends_with_its_judge(project):
    scorer = """
        def grade(path):
            while path.read_bytes() == b"busy":
                pass
            return {"reward": len(path.read_bytes())}
    """
    script = project.write("score.py", scorer)
    submission = project.write("in/submission", "")
    ours, theirs = socket.socketpair()
    command = [sys.executable, SCORER_PROCESS, script, submission, "512", "container"]
    with theirs:
        worker = subprocess.Popen(command, stdin=theirs, stdout=theirs)
    with ours, ours.makefile("rb") as answers:
        assert answers.readline() == b"\n"
        for content in (b"1\n2\n", b"", b"\0" * (2**20 + 1)):
            ours.sendall(b"%d\n%s" % (len(content), content))
            assert json.loads(answers.readline())["score"] == len(content)
        ours.sendall(b"4\nbusy")
    assert worker.wait(30) == -9
