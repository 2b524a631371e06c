"""The same task and the same script, on each executor."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from scoreledger.runner.environments.bubblewrap import network
from scoreledger.system import docker_engine
from tests.support.processes import until
from tests.support.project import Project

DOCKERFILE = "FROM python:3.12-slim\nWORKDIR /app\n"
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
_ENVIRONMENTS = {
    "bubblewrap": "bubblewrap",
    "remote": "harbor_kit:Remote",
    "docker": "docker",
    "docker without sockets": "docker",
}

needs_bubblewrap = pytest.mark.skipif(
    bool(network.why_unavailable()), reason=str(network.why_unavailable())
)
_NO_DOCKER = docker_engine.why_unavailable()
needs_docker = pytest.mark.skipif(bool(_NO_DOCKER), reason=str(_NO_DOCKER))


def skip_unless_available(kind):
    obstacle = _NO_DOCKER if kind.startswith("docker") else network.why_unavailable()
    if obstacle and kind != "local":
        pytest.skip(obstacle)


@dataclass
class Ground:
    """A project that runs `local`, or on one of the environments above."""

    project: Project
    kind: str = "bubblewrap"

    def __post_init__(self):
        shutil.copy(Path(__file__).with_name("harbor_kit.py"), self.project.root)

    @property
    def isolation(self):
        return _ENVIRONMENTS.get(self.kind, "none")

    def task(self, name="numbers", *, dockerfile="", **rules):
        """One that the judge scores."""
        self.project.task(name, **rules)
        self.project.write(f"{name}/environment/Dockerfile", DOCKERFILE + dockerfile)
        with (self.project.root / name / "task.toml").open("a") as file:
            file.write(OFFLINE)
        return name

    def plain_task(self, name, test, toml="", dockerfile=""):
        """One that only its Harbor verifier grades."""
        self.project.write(f"{name}/task.toml", toml)
        self.project.write(f"{name}/instruction.md", f"Do {name}.")
        self.project.write(f"{name}/environment/Dockerfile", DOCKERFILE + dockerfile)
        self.project.write(f"{name}/tests/test.sh", f"#!/bin/bash\n{test}\n")
        return name

    def agent(self, code, name="agent", kind="Script", **env):
        """As a sweep's table."""
        command = self.project.agent(code, name)
        if self.kind == "local":
            return {"name": name, "command": command, "env": env}
        kind = "Socketless" if self.kind == "docker without sockets" else kind
        return {
            "name": name,
            "import_path": f"harbor_kit:{kind}",
            "script": f"{name}.py",
            "env": env,
        }

    def flags(self, code, **options):
        where = ["--local"] if self.kind == "local" else ["--env", self.isolation]
        pairs = self.agent(code, **options).items()
        return [*where, *(f"--agent-arg={key}={json.dumps(value)}" for key, value in pairs)]

    def sweep(self, tasks, agents, **settings):
        where = {"local": True} if self.kind == "local" else {"env": self.isolation}
        table = {"tasks": tasks, "agents": agents, **where, **settings}
        text = "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())
        return self.project.write("sweep.toml", text)

    def episodes(self, by="agent"):
        return {episode[by]: episode for episode in self.project.sql("FROM episodes")}


def until_best(command, score):
    """An agent in a sandbox tells the test where it is by what it submits."""
    until(lambda: f"best {score} " in command.err or not command.is_running)
    assert command.is_running, command.err


def stored_bytes(project):
    return b"".join(p.read_bytes() for p in (project.lab / "store").rglob("*") if p.is_file())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)
