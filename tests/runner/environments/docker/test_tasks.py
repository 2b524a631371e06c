"""Real tasks, with their own solutions."""

import tomllib

import pytest

from tests.support import tide
from tests.support.engine import docker, left_on_engine, unique
from tests.support.project import REPOSITORY
from tests.support.sandboxes import needs_docker

pytestmark = needs_docker
needs_tide = pytest.mark.skipif(tide.CHECKOUT is None, reason=tide.WHEN_ABSENT)

_BUILT_IN = sorted(path.parents[1] for path in REPOSITORY.glob("tasks/[!_]*/tests/checks.toml"))


@pytest.mark.parametrize("task", _BUILT_IN, ids=lambda task: task.name)
def test_a_built_in_task_gives_its_declared_score_and_passes_its_audit(project, task):
    declared = tomllib.loads((task / "tests" / "checks.toml").read_text())
    project.cli("run", task.name, "--agent", "oracle")
    episode = project.episode()
    assert (episode["isolation"], episode["evidence"]) == ("docker", "judged")
    assert abs(episode["reward"] - declared["reference"]) <= declared.get("tolerance", 0)
    project.cli("export", "--output", "bundle.zip")
    assert {row["result"] for row in project.rows("audit")} == {"matches"}
    is_withheld = (task / "tests" / "final.py").exists()
    assert project.rows("audit", "bundle.zip", code=3 * is_withheld)[0]["result"] == "matches"


@needs_tide
def test_tide_s_circle_packing_runs_unchanged(project):
    [row] = project.rows("run", tide.task_folder("circle-packing"), "--agent", "oracle")
    assert (row["mean"], row["isolation"], row["evidence"]) == (0.75, "docker", "judged")


@needs_tide
def test_a_hand_of_cl_bench_s_poker_is_played_against_its_own_sidecar(project):
    hand = tide.CHECKOUT / "tasks/continual-learning/cl-bench/poker-h011"
    task = tide.without_allowlist(hand, project.root / unique("poker"))
    [row] = project.rows("run", task, "--agent", "oracle")
    declared = tomllib.loads((task / "task.toml").read_text())["metadata"]["oracle_reward"]
    assert (row["mean"], row["evidence"]) == (declared, "reported")
    assert left_on_engine(project, task.name) == []


_GRPC_BASE = "python:3.13-slim-bookworm"


@needs_tide
def test_terminal_bench_s_own_verifier_finds_the_server_that_the_solution_left(project):
    if not docker("images", "--quiet", _GRPC_BASE):
        pytest.skip(f"the engine lacks {_GRPC_BASE}: see .ci/docker-engine")
    task = tide.CHECKOUT / "tasks/continual-learning/terminal-bench/kv-store-grpc"
    # From its Dockerfile, and not from the image that its makers have published
    flags = ("--env-arg", "force_build=true")
    means = [
        project.rows("run", task, "--agent", name, *flags)[0]["mean"] for name in ("oracle", "nop")
    ]
    assert means == [1, 0]
