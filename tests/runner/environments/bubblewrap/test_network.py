"""Each sandbox has a network of its own. Every listener here is one that the test opens."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from scoreledger.runner.environments.bubblewrap.network import endpoints_in
from tests.support.endpoint import JsonHandler, endpoint
from tests.support.processes import leftovers, processes_of, until
from tests.support.project import REPOSITORY
from tests.support.sandboxes import Ground, needs_bubblewrap, until_best

pytestmark = needs_bubblewrap
_GET = "python3 -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1])'"


class Hello(JsonHandler):
    def do_GET(self):
        self.answer(200, "text/plain", "hello")


def public_task(project, dockerfile=""):
    task = Ground(project).task(dockerfile=dockerfile)
    return project.task(task)  # without the line that takes the network away


def slirps(project):
    return [one for one in processes_of(project.root) if one.info["name"] == "slirp4netns"]


def test_an_agent_reaches_what_it_was_given_and_no_other_port_of_the_host_or_a_sandbox(project):
    agent = """
        import struct, urllib.request
        def answers(address, port):
            return socket.socket().connect_ex((address, int(port))) == 0
        private, neighbour = os.environ["PORTS"].split()
        assert not answers("127.0.0.1", private)
        routes = map(str.split, open("/proc/net/route"))
        [route] = [route for route in routes if route[:2] == ["tap0", "00000000"]]
        gateway = socket.inet_ntoa(struct.pack("=I", int(route[2], 16)))
        assert not answers(gateway, private) and not answers(gateway, neighbour)
        assert not answers("127.0.0.1", neighbour)
        socket.create_server(("", int(neighbour)))
        assert urllib.request.urlopen(os.environ["OPENAI_BASE_URL"]).read() == b"hello"
        submit(2)
    """
    server = """
        server = socket.create_server(("", 0))
        submit(server.getsockname()[1])
        time.sleep(600)
    """
    with socket.create_server(("127.0.0.1", 0)) as private, endpoint(Hello) as url:
        ground, port = Ground(project), private.getsockname()[1]
        # The task names the port too, which opens nothing.
        task = public_task(project, f"ENV SERVICE=http://127.0.0.1:{port}")
        other = project.start("run", task, *ground.flags(server, name="other"))
        until(lambda: "best" in other.err)
        [neighbour] = project.column("SELECT score FROM submissions")
        given = {
            "PORTS": f"{port} {neighbour:.0f}",
            "OPENAI_BASE_URL": url.replace("127.0.0.1", "localhost"),
        }
        project.cli("run", task, *ground.flags(agent, **given))
    episode = ground.episodes()["agent"]
    assert episode["reward"] == 2, episode["detail"]


def test_a_build_and_a_verifier_reach_only_the_user_s_own_endpoints(project):
    with ExitStack() as stack:
        private, mirror, model = (stack.enter_context(endpoint(Hello)) for _ in range(3))
        build = f"RUN {_GET} $PIP_INDEX_URL && ! {_GET} {private}"
        test = f"{_GET} $MODEL && ! {_GET} $PRIVATE && echo 1 > /logs/verifier/reward.txt"
        toml = f'[verifier.env]\nMODEL = "${{MODEL}}"\nPRIVATE = "{private}"'
        task = Ground(project).plain_task("plain", test, toml, build)
        project.cli("run", task, "-a", "nop", "--env=bubblewrap", PIP_INDEX_URL=mirror, MODEL=model)
    assert project.episode()["reward"] == 1


@pytest.mark.thorough
def test_plain_harbor_s_agent_reaches_the_endpoint_in_its_variables(project):
    task = Ground(project).plain_task("plain", "cp /app/reached /logs/verifier/reward.txt")
    project.write("plain/solution/solve.sh", f"#!/bin/bash\n{_GET} $MODEL && echo 1 > reached")
    with endpoint(Hello) as url:
        command = [Path(sys.executable).with_name("harbor"), "run", "--quiet", "--path", task]
        command += ["--env", "scoreledger:BubblewrapEnvironment", "--ae", f"MODEL={url}"]
        subprocess.run(command, cwd=project.root, env=project.env, check=True, capture_output=True)
    [result] = project.root.glob("jobs/*/plain*/result.json")
    assert json.loads(result.read_text())["verifier_result"]["rewards"] == {"reward": 1}


@pytest.mark.thorough
def test_a_build_and_an_agent_install_packages_from_the_index(project):
    agent = """
        import subprocess
        subprocess.run(["pip", "install", "idna==3.10"], check=True)
        subprocess.run(["python", "-c", "import idna, six"], check=True)
        submit(1)
    """
    index = {name: os.environ[name] for name in ["PIP_INDEX_URL"] if name in os.environ}
    task = public_task(project, "RUN pip install six==1.16.0")
    project.cli("run", task, *Ground(project).flags(agent, **index))
    assert project.episode()["reward"] == 1, project.episode()["detail"]


def test_names_resolve_where_the_host_s_resolver_is_on_its_loopback(tmp_path):
    apart = ["unshare", "--map-root-user", "--net", "--mount"]
    command = [*apart, sys.executable, "-m", "tests.support.resolver_on_loopback", tmp_path]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.stdout.split() == ["127.1.2.3", "closed"], result.stderr


@pytest.mark.thorough
def test_slirp_ends_with_a_killed_trial_and_a_sandbox_that_loses_it_is_resumed(project):
    agent = "submit(must('/status')['used'] + 1)['score'] == 3 or time.sleep(600)"
    command = project.start("run", public_task(project), *Ground(project).flags(agent))
    until_best(command, 1)
    [slirp] = slirps(project)
    slirp.kill()
    until_best(command, 2)
    [slirp] = slirps(project)
    trial = slirp.parent()
    (reaper := trial.parent()).suspend()  # or it would be the one to end slirp
    try:
        trial.kill()
        with suppress(psutil.NoSuchProcess):
            until(lambda: slirp.status() == "zombie")
    finally:
        reaper.resume()
    command.finish()
    assert (project.episode()["reward"], project.episode()["resumes"]) == (3, 2)
    assert leftovers(project.root) == []


def test_without_slirp_only_a_task_that_needs_the_network_is_refused(project):
    (programs := project.root / "bin").mkdir()
    for name in ("bwrap", "cp", "env"):
        (programs / name).symlink_to(shutil.which(name))
    project.env["PATH"] = str(programs)
    ground = Ground(project)
    flags = ground.flags("submit(1)")
    for task in (public_task(project), ground.task("built", dockerfile="RUN true")):
        assert "apt install slirp4netns" in project.error("run", task, *flags)
    findings = {row["check"]: row["detail"] for row in project.rows("doctor")}
    assert "apt install slirp4netns" in findings["its network"]
    project.cli("run", ground.task("offline"), *flags)
    assert project.episode()["reward"] == 1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("http://LOCALHOST:8000/v1", {("127.0.0.1", 8000)}),
        ("socks5h://user:p:1@127.0.0.2:1080", {("127.0.0.2", 1080)}),
        ({"a": ["https://[::1]/x 0.0.0.0:11434"]}, {("::1", 443), ("127.0.0.1", 11434)}),
        ("http://localhost.example.com:80 http://localhost:1@example.com/", set()),
        ("localhost 127.0.0.1:70000 https://example.com:8000", set()),
        ({"no_proxy": "localhost:8000"}, set()),
    ],
)
def test_which_settings_name_a_port_of_the_host(settings, expected):
    assert {(one.address, one.port) for one in endpoints_in(settings)} == expected
