import signal

import pytest

from tests.support.engine import (
    containers,
    docker,
    left_on_engine,
    main_container,
    runs,
    saved_images,
    unique,
    until_it_runs,
)
from tests.support.processes import kill_everything, leftovers, until
from tests.support.sandboxes import Ground, needs_docker, until_best

pytestmark = needs_docker

_SIDECAR = """
    services:
      main:
        volumes: ["shared:/shared"]
      store:
        image: python:3.12-slim
        command: [sleep, infinity]
    volumes:
      shared:
"""
_INSTALLER = """
    import importlib.util, subprocess
    if not RESUMED:
        subprocess.run(["pip", "install", "six==1.16.0"], check=True)
        (WORK / "first").write_text(socket.gethostname())
        time.sleep(1)
        snapshot()
        Path("/opt/late").touch()
        submit(1)
        time.sleep(600)
    assert (WORK / "first").read_text() != socket.gethostname()
    assert 500 < float(os.environ["BUDGET_SEC"]) < 599
    assert must("/status")["used"] == 1 and not Path("/opt/late").exists()
    submit(3 if importlib.util.find_spec("six") else 2)
"""


@pytest.fixture
def bystander():
    """With all that Compose would give it, and another lab's mark."""
    name = unique("bystander")
    labels = [
        f"--label=com.docker.compose.project={name}__0123__env",
        "--label=scoreledger.owner=0123",
    ]
    docker("network", "create", *labels, name)
    docker("volume", "create", *labels, name)
    parts = (f"--network={name}", f"--volume={name}:/data", f"--name={name}")
    docker("run", "--detach", *labels, *parts, "python:3.12-slim", "sleep", "infinity")
    yield lambda: docker("inspect", "--format={{.State.Status}},{{.State.StartedAt}}", name)
    docker("rm", "--force", name)
    docker("network", "rm", name)
    docker("volume", "rm", name)


def start_installer(project, compose=None, agent=_INSTALLER):
    ground = Ground(project, "docker")
    task = ground.task(unique("task"))
    project.task(task)  # with the network, for pip
    if compose:
        project.write(f"{task}/environment/docker-compose.yaml", compose)
    command = project.start("run", task, *ground.flags(agent))
    until_best(command, 1)
    return task, command


def outcome(project):
    episode = project.episode()
    assert episode["cause"] == "completed", episode["detail"]
    return episode["reward"], episode["resumes"], episode["tries"]


def test_a_killed_runner_resumes_in_a_new_container_and_leaves_nothing(project, bystander):
    before = bystander()
    task, killed = start_installer(project, _SIDECAR)
    assert len(left_on_engine(project, task)) == 6  # 3 containers, a network, a volume, an image
    killed.kill()
    assert leftovers(project.root) == []
    until(lambda: left_on_engine(project, task) == saved_images(project))

    assert "other services (store) start afresh" in project.cli("resume").err
    assert outcome(project) == (3, 1, 1)
    assert left_on_engine(project, task) == []
    assert bystander() == before


def test_an_agent_stops_when_every_process_is_killed_and_a_resume_clears_up(project, bystander):
    before = bystander()
    task, _ = start_installer(project, _SIDECAR)
    main = main_container(project)
    assert runs(main, "agent.py")
    kill_everything(project.root)
    until(lambda: not runs(main, "agent.py") and not containers(project, "scorer"))
    assert len(containers(project, "sandbox")) == 2

    project.cli("resume")
    assert outcome(project) == (3, 1, 1)
    assert left_on_engine(project, task) == []
    assert bystander() == before


def test_a_killed_container_resumes_by_itself(project):
    task, command = start_installer(project)
    docker("kill", main_container(project))
    assert "a sandbox was killed" in command.finish().err
    assert outcome(project) == (3, 1, 1)
    assert left_on_engine(project, task) == []


def test_an_engine_without_the_saved_system_resumes_with_the_folders(project):
    _, killed = start_installer(project)
    killed.kill()
    assert leftovers(project.root) == []
    docker("rmi", *saved_images(project))
    assert "does not have what the agent had installed" in project.cli("resume").err
    assert outcome(project) == (2, 1, 1)


def test_an_agent_that_broke_its_system_resumes_with_the_folders(project):
    breaker = _INSTALLER.replace("time.sleep(1)", 'time.sleep(1); os.unlink("/usr/bin/tar")')
    task, killed = start_installer(project, agent=breaker)
    killed.kill()
    assert "does not start on what it had installed" in project.cli("resume").err
    assert outcome(project) == (2, 1, 1)
    assert left_on_engine(project, task) == []


def test_a_verifier_that_is_run_again_finds_what_the_agent_had_installed(project):
    ground = Ground(project, "docker")
    test = "sleep $HOLD; cp /etc/answer /logs/verifier/reward.txt"
    task = ground.plain_task(unique("plain"), test, '[verifier.env]\nHOLD = "${HOLD}"')
    agent = 'assert not RESUMED; Path("/etc/answer").write_text("0.5")'
    killed = project.start("run", task, *ground.flags(agent), HOLD="600")
    until_it_runs(project, "sleep 600")
    killed.kill()
    project.cli("resume", HOLD="0")
    assert outcome(project) == (0.5, 1, 1)
    assert left_on_engine(project, task) == []


def test_a_work_folder_in_memory_is_in_the_snapshot(project):
    ground = Ground(project, "docker")
    task = project.task()
    project.write(f"{task}/environment/Dockerfile", "FROM python:3.12-slim\nWORKDIR /app")
    project.write(f"{task}/environment/docker-compose.yaml", "services: {main: {tmpfs: [/app]}}")
    project.cli("run", task, *ground.flags('(WORK / "note").write_text("kept")'))
    project.cli("snapshot", "write", project.episode()["episode_id"], "out")
    assert [path.read_text() for path in project.root.glob("out/**/note")] == ["kept"]


def test_a_later_step_resumes_with_what_an_earlier_one_installed(project):
    ground = Ground(project, "docker")
    toml = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
    task = ground.plain_task(
        unique("steps"), "wc -c < /etc/turns > /logs/verifier/reward.txt", toml
    )
    project.write(f"{task}/steps/one/instruction.md", "1")
    project.write(f"{task}/steps/two/instruction.md", "2")
    agent = """
        with open("/etc/turns", "a") as turns:
            turns.write("x")
        if os.environ["INSTRUCTION"] == "2" and not RESUMED:
            os.system("sleep 600")
    """
    stopped = project.start("run", task, *ground.flags(agent))
    until_it_runs(project, "sleep 600")
    stopped.send_signal(signal.SIGINT)
    stopped.finish(130)
    project.cli("resume")
    assert outcome(project) == ((1 + 3) / 2, 1, 1)
    assert left_on_engine(project, task) == []


def test_what_a_step_s_setup_installed_is_in_its_first_snapshot(project):
    ground = Ground(project, "docker")
    task = ground.plain_task(
        "steps", "cp /etc/given /logs/verifier/reward.txt", '[[steps]]\nname = "one"'
    )
    project.write(f"{task}/steps/one/instruction.md", "1")
    project.write(f"{task}/steps/one/workdir/setup.sh", "echo 0.5 > /etc/given")
    killed = project.start("run", task, *ground.flags('RESUMED or os.system("sleep 600")'))
    until_it_runs(project, "sleep 600")
    killed.kill()
    project.cli("resume")
    assert outcome(project) == (0.5, 1, 1)
