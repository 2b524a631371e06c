import pytest

from tests.support.engine import containers, docker, main_container, runs, saved_images, unique
from tests.support.processes import kill_everything, until
from tests.support.sandboxes import DOCKERFILE, Ground, needs_docker, until_best

pytestmark = needs_docker

_NEEDS_LIBRARY = """
    import library
    def grade(path):
        return {"reward": library.FACTOR * float(path.read_text())}
"""


def with_library(factor):
    folder = "$(python3 -c 'import site; print(site.getsitepackages()[0])')"
    return f"RUN echo 'FACTOR = {factor} # {unique('')}' > {folder}/library.py\n"


def runtime(project):
    [graded] = project.events("episode.graded")
    return graded.body.runtime.split()


def results(project, *arguments, code=0):
    return {row["result"] for row in project.rows("audit", *arguments, code=code)}


def test_a_scorer_has_its_task_s_image_and_a_stranger_s_is_built_only_if_allowed(project):
    ground = Ground(project, "docker")
    mark = unique("mark")
    lines = f"{with_library(3)}LABEL {mark}=1\n"
    task = ground.task(dockerfile=lines)
    project.write(f"{task}/tests/score.py", _NEEDS_LIBRARY)
    project.cli("run", task, *ground.flags("submit(2)"))
    assert project.episode()["reward"] == 6
    [version] = docker("run", "--rm", "python:3.12-slim", "python3", "-V")[1:]
    assert runtime(project) == [f"python=={version}"]

    project.cli("export", "--output", "bundle.zip")
    assert results(project, "bundle.zip") == {"matches"}
    docker("rmi", *docker("images", "--format={{.Repository}}:{{.Tag}}", f"--filter=label={mark}"))
    assert results(project, "bundle.zip", code=3) == {"not recomputed"}
    assert docker("images", "--quiet", f"--filter=label={mark}") == []
    assert results(project, "bundle.zip", "--allow-network") == {"matches"}


def test_a_tide_task_s_scorer_has_its_judge_s_image(project):
    ground = Ground(project, "docker")
    project.write("old/task.toml", "")
    project.write("old/instruction.md", "Submit a number.")
    project.write("old/environment/score.py", _NEEDS_LIBRARY)
    project.write("old/environment/Dockerfile", DOCKERFILE)
    project.write("old/environment/Dockerfile.judge", DOCKERFILE + with_library(5))
    project.write(
        "old/environment/docker-compose.yaml",
        'services: {judge: {build: {context: "${CONTEXT_DIR}", dockerfile: Dockerfile.judge}}}',
    )
    assert project.rows("run", "old", *ground.flags("submit(2)"))[0]["mean"] == 10


@pytest.mark.parametrize(
    "lines", ["", "RUN rm /usr/local/bin/python3\n", "RUN pip uninstall --yes pip\n"]
)
def test_pinned_packages_are_added_to_the_task_s_image_or_else_to_python_s(project, lines):
    ground = Ground(project, "docker")
    task = ground.task(dockerfile=lines, packages=["six==1.16.0"], artifact="answer")
    project.write(f"{task}/tests/score.py", "import six\ngrade = lambda _: {'reward': +six.PY3}")
    project.write(f"{task}/solution/solve.sh", "touch answer")
    assert project.rows("run", task, "--agent", "oracle")[0]["mean"] == 1
    assert runtime(project)[1:] == ["six==1.16.0"]


def test_a_scorer_keeps_its_image_s_user_when_packages_are_added(project):
    lines = "RUN useradd --uid 1234 worker\nUSER worker\n"
    task = Ground(project, "docker").task(dockerfile=lines, packages=["six==1.16.0"])
    project.write(
        f"{task}/tests/score.py", "import os, six\ngrade = lambda _: {'reward': os.getuid()}"
    )
    assert (
        project.rows("run", task, *Ground(project, "docker").flags("submit(1)"))[0]["mean"] == 1234
    )


def test_a_submission_gets_no_verdict_while_the_engine_is_away(project):
    [address] = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    if not address.startswith("unix://"):
        pytest.skip("it takes away a link to the engine's socket, and this engine has none")
    (link := project.root / "e").symlink_to(address.removeprefix("unix://"))
    project.env["DOCKER_HOST"] = f"unix://{link}"
    ground = Ground(project, "docker")
    agent = 'RESUMED or (submit(1), wait_for("away"), submit(2), time.sleep(600))'
    command = project.start("run", ground.task(), *ground.flags(agent))
    until_best(command, 1)
    link.rename(aside := project.root / "aside")
    docker("kill", *containers(project, "scorer"))
    docker("exec", main_container(project), "touch", "/app/away")
    assert "no Docker engine answers" in command.finish(None).err
    assert project.column("SELECT score FROM submissions WHERE n = 0") == [1]
    assert len(project.events("submission")) == 2 > len(project.events("verdict"))

    aside.rename(link)
    project.cli("resume")
    assert project.column("SELECT score FROM submissions ORDER BY n") == [1, 2]
    assert project.episode()["reward"] == 2


def test_no_agent_starts_while_its_scorer_cannot(project):
    ground = Ground(project, "docker")
    task = ground.task()
    project.write(f"{task}/tests/Dockerfile", DOCKERFILE + "RUN echo no such $((6*7)); exit 3")
    project.cli("run", task, *ground.flags("submit(1)"), "--max-retries", 0, code=1)
    episode = project.episode()
    assert (episode["cause"], episode["reward"], episode["used_sec"]) == ("environment", None, 0)
    assert "scorer cannot start" in episode["detail"] and "no such 42" in episode["detail"]


_OBEDIENT = """
    import os, socket
    def grade(path):
        assert os.listdir(path.parent) == [path.name]
        (path.parent / "litter").mkdir()
        return {"reward": eval(path.read_text())}
"""


def test_a_scorer_is_confined_and_is_replaced_when_it_fails(project):
    ground = Ground(project, "docker")
    task = ground.task(scorer_timeout_sec=3, scorer_memory_mb=128)
    project.write(f"{task}/tests/score.py", _OBEDIENT)
    submissions = {
        "sum(name.startswith('eth') for _, name in socket.if_nameindex())": (0, None),
        "sum('SECRET' in name or 'DOCKER' in name for name in os.environ)": (0, None),
        "int(open('/proc/self/status').read().split('CapEff:')[1].split()[0], 16)": (0, None),
        "sum(range(10**12))": (None, "timeout"),
        "len(b'x' * 2**28)": (None, "memory"),
        "os._exit(1)": (None, "crash"),
        "7": (7, None),
    }
    agent = f"for text in {list(submissions)}: submit(text)"
    project.cli("run", task, *ground.flags(agent), SOME_SECRET="kept from the scorer")
    rows = project.sql("SELECT score, error FROM submissions ORDER BY n")
    assert [tuple(row.values()) for row in rows] == list(submissions.values())
    assert containers(project, "scorer") == []


def test_a_busy_scorer_s_container_goes_when_its_client_is_killed(project):
    ground = Ground(project, "docker")
    task = ground.task()
    project.write(f"{task}/tests/score.py", _OBEDIENT)
    busy = "os.system('sleep 600')"
    command = project.start("run", task, *ground.flags(f"submit(1); submit({busy!r})"))
    until_best(command, 1)
    [scorer] = containers(project, "scorer")
    until(lambda: runs(scorer, "sleep 600"))
    kill_everything(project.root)
    until(lambda: not containers(project, "scorer"))
    docker("rm", "--force", *containers(project, "sandbox"))
    for image in saved_images(project):
        docker("rmi", image)
