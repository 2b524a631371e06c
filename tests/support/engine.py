"""Looks at the Docker engine with its own command line."""

import secrets
import subprocess
import time

from scoreledger.lab.folder import LabFolder
from scoreledger.system.docker_engine import OWNER_LABEL, owner_id
from tests.support.processes import until


def docker(*arguments):
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def runs(container, command):
    shown = subprocess.run(["docker", "top", container], capture_output=True, text=True)
    return command in shown.stdout


def unique(name):
    """Other tests use the same engine at the same time."""
    return f"{name}-{secrets.token_hex(4)}"


def _owners(project):
    lab = LabFolder(project.lab)
    for episode in project.lab.glob("logs/*"):
        yield {
            "sandbox": owner_id(lab.work(episode.name) / "work"),
            "scorer": owner_id(lab.scorers / episode.name),
        }


def containers(project, role, *filters):
    """Those of the `sandbox` or of the `scorer`."""
    labels = [f"--filter=label={OWNER_LABEL}={owners[role]}" for owners in _owners(project)]
    return [one for label in labels for one in docker("ps", "-aq", label, *filters)]


def main_container(project):
    [main] = containers(project, "sandbox", "--filter=label=com.docker.compose.service=main")
    return main


def until_it_runs(project, command):
    def has_begun():
        time.sleep(0.3)  # each look costs the engine
        return any(runs(one, command) for one in containers(project, "sandbox"))

    until(has_begun)


def saved_images(project):
    patterns = [f"scoreledger-saved:{owners['sandbox']}-*" for owners in _owners(project)]
    return [one for name in patterns for one in docker("images", "--format={{.ID}}", name)]


def left_on_engine(project, task):
    """Compose names what it makes after the task."""
    names = [
        *docker("ps", "--all", "--format={{.Names}}"),
        *docker("network", "ls", "--format={{.Name}}"),
        *docker("volume", "ls", "--quiet"),
        *docker("images", "--format={{.Repository}}"),
    ]
    named = [name for name in names if name.startswith(task)]
    return named + containers(project, "scorer") + saved_images(project)
