"""No proxy sees $JUDGE_URL, wherever it was set, and the user's own exemptions stay."""

import pytest

from scoreledger.runner.agents.environment_variables import proxy_exemption
from tests.support.endpoint import JsonHandler, endpoint
from tests.support.sandboxes import Ground, needs_bubblewrap, skip_unless_available

_CLIENTS = """
    import subprocess, sys, urllib.request
    sys.path += os.environ.get("PACKAGES", "").split(":")
    try:
        import requests
    except ImportError:
        from pip._vendor import requests
    url = os.environ["JUDGE_URL"] + "/submit"
    urllib.request.urlopen(url, b"1")
    requests.post(url, "2").raise_for_status()
    subprocess.run(["curl", "--fail", "--data", "3", url], check=True)
    assert os.environ["no_proxy"] == "lower.test,127.0.0.1"
    assert os.environ["NO_PROXY"] == "upper.test,127.0.0.1"
"""


@pytest.fixture
def proxy():
    seen = []

    class Proxy(JsonHandler):
        def do_POST(self):
            seen.append(self.path)
            self.answer(502, "text/plain", "")

    with endpoint(Proxy) as url:
        yield url.removesuffix("/v1")
    assert seen == []


@pytest.mark.parametrize("kind", ["local", "bubblewrap", "remote"])
def test_curl_urllib_and_requests_go_straight_to_the_judge(project, proxy, kind):
    import requests

    skip_unless_available(kind)
    ground = Ground(project, kind)
    of_image = f"ENV http_proxy={proxy} ALL_PROXY={proxy} NO_PROXY=upper.test"
    task = project.task(ground.task(dockerfile=of_image))
    own = {"HTTP_PROXY": proxy, "all_proxy": proxy, "no_proxy": "lower.test"}
    if kind == "local":
        own |= {"NO_PROXY": "upper.test", "PACKAGES": requests.__path__[0] + "/.."}
    project.cli("run", task, *ground.flags(_CLIENTS, **own))
    episode = project.episode()
    assert (episode["cause"], episode["reward"]) == ("completed", 3), episode["detail"]


@needs_bubblewrap
def test_the_oracle_scores_where_the_runner_the_task_and_its_solution_set_a_proxy(project, proxy):
    task = project.task(Ground(project).task())
    with (project.root / task / "task.toml").open("a") as toml:
        toml.write('[environment.env]\nhttp_proxy = "${http_proxy}"\n')
        toml.write('[solution.env]\nno_proxy = "own.test"\n')
    solve = '#!/bin/bash\n[[ $no_proxy = own.test,* ]] && curl --data 4 "$JUDGE_URL/submit"'
    project.write(f"{task}/solution/solve.sh", solve)
    project.cli("run", task, "--agent", "oracle", "--env", "bubblewrap", http_proxy=proxy)
    assert project.episode()["reward"] == 4


@pytest.mark.parametrize(
    ("env", "lower", "upper"),
    [
        ({}, "127.0.0.1", "127.0.0.1"),
        ({"NO_PROXY": "*"}, "*", "*"),
        ({"no_proxy": "", "NO_PROXY": "a,127.0.0.10"}, *["a,127.0.0.10,127.0.0.1"] * 2),
        ({"no_proxy": "127.0.0.1,a"}, "127.0.0.1,a", "127.0.0.1,a"),
    ],
)
def test_the_exemption_adds_to_what_is_set(env, lower, upper):
    assert proxy_exemption(env) == {"no_proxy": lower, "NO_PROXY": upper}
