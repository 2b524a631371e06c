"""The client, and the adapters with their real tools. Only the model is scripted."""

import itertools
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from examples.adapters.codex import release
from examples.adapters.coral import run as coral
from examples.adapters.openevolve import run as openevolve
from tests.examples.endpoints import DONE, follows_a_command, last_prompt, scripted_responses, shell
from tests.support.model import scripted_model
from tests.support.processes import until
from tests.support.project import PYTHON, REPOSITORY
from tests.support.sandboxes import DOCKERFILE, needs_bubblewrap, stored_bytes

CLIENT = REPOSITORY / "examples" / "adapters" / "submit.py"
KEY = "sk-for-the-scripted-endpoint"
CALL = 1100  # tokens
WHEEL = os.environ.get("SCORELEDGER_TEST_CORAL_WHEEL")

real_tools = pytest.mark.skipif(
    not os.environ.get("SCORELEDGER_TEST_ADAPTERS"),
    reason="it installs the real tool: set SCORELEDGER_TEST_ADAPTERS=1",
)
real_coral = pytest.mark.skipif(
    not WHEEL, reason="set SCORELEDGER_TEST_CORAL_WHEEL to a wheel of CORAL"
)


def python(*arguments, stdin="", **env):
    command = [sys.executable, "-S", *arguments]
    return subprocess.run(
        command, input=stdin, env=env, cwd=REPOSITORY, capture_output=True, text=True
    )


def test_the_client_waits_its_turn_and_says_when_the_budget_is_over(project):
    assert len(CLIENT.read_text().splitlines()) <= 20
    task = project.task(min_interval_sec=0.5, max_submissions=3, max_submission_bytes=10)
    solver = """
from examples.adapters.submit import submit
try:
    for n in (3, 2, 9):
        print(submit(b"%d" % n)["best"])
except EOFError as over:
    print(over)"""
    with project.puppet(task) as puppet:
        judge = {"JUDGE_URL": puppet.url}
        first = python(CLIENT, project.write("one", "1"), **judge)
        rest = python("-c", solver, **judge)
        late = python(CLIENT, stdin="9", **judge)
        large = python(CLIENT, stdin="9" * 11, **judge)
        missing = python(CLIENT, "nowhere.json", **judge)
    assert json.loads(first.stdout)["score"] == 1
    over = "the budget is over: submission limit reached"
    assert rest.stdout.splitlines() == ["3.0", "3.0", over]
    assert project.column("SELECT score FROM submissions ORDER BY n") == [1, 3, 2]
    for failed, word in [
        (late, over),
        (large, "ValueError"),
        (missing, "nowhere.json"),
        (python(CLIENT), "$JUDGE_URL is not set"),
    ]:
        [line] = failed.stderr.splitlines()
        assert failed.returncode == 1
        assert word in line


@pytest.mark.parametrize(("tool", "pin"), [("openevolve", openevolve.PIN), ("coral", coral.PIN)])
def test_a_program_refuses_another_version(tmp_path, tool, pin):
    (metadata := tmp_path / f"{tool}-0.dist-info" / "METADATA").parent.mkdir()

    def refusal(version):
        metadata.write_text(f"Name: {tool}\nVersion: {version}\n")
        env = {"JUDGE_URL": "unused", "SCORELEDGER_FEEDBACK": "1"}
        env |= {"SCORELEDGER_MODEL": "m", "OPENAI_API_KEY": KEY}
        done = python("-m", f"examples.adapters.{tool}.run", PYTHONPATH=tmp_path, **env)
        [line] = done.stderr.splitlines()
        assert done.returncode == 126
        return line

    assert re.search(f"needs {tool} {pin}, .* has 0.0.1", refusal("0.0.1"))


@pytest.fixture
def checkout(project):
    """A project that has the adapters, a key, and a task with a file and the network."""
    (project.root / "examples").symlink_to(REPOSITORY / "examples")
    project.env |= {"OPENAI_API_KEY": KEY}
    project.task()
    project.write("numbers/environment/Dockerfile", f"{DOCKERFILE}COPY base.txt .\n")
    project.write("numbers/environment/base.txt", "100")
    return project


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """For --local: the `bin` of a virtual environment with all the tools."""
    folder = tmp_path_factory.mktemp("tools")
    pip = f"{folder}/bin/pip install -q"
    commands = [
        f"{PYTHON} -m venv {folder}",
        f"{pip} openevolve=={openevolve.PIN} omegaconf",
        *(
            [f"{pip} --no-deps {WHEEL}", release.INSTALL.replace("/usr/local", str(folder))]
            * bool(WHEEL)
        ),
    ]
    subprocess.run(" && ".join(commands), shell=True, check=True)
    return folder / "bin"


def in_sandbox(agent, **arguments):
    pairs = [f"--agent-arg={key}={json.dumps(value)}" for key, value in arguments.items()]
    path = f"examples.adapters.{agent.lower()}.agent:{agent}"
    return ["--env", "bubblewrap", "--agent", path, "--model", "openai/gpt-5", *pairs]


def on_host(tools, tool, arguments=""):
    command = f"PATH={tools}:$PATH python -m examples.adapters.{tool}.run {arguments}"
    return ["--local", "--command", command, "--model", "openai/gpt-5"]


@contextmanager
def serving(project, endpoint, reply_to):
    with endpoint(reply_to) as (url, requests):
        project.env |= {"OPENAI_BASE_URL": url}
        yield requests


def scores(project):
    return project.column("SELECT score FROM submissions ORDER BY n")


def ending(project, cause):
    episode = project.episode()
    assert episode["cause"] == cause, episode["detail"]
    return episode


class Pause:
    """Holds up the model's replies, so that a test can kill a runner at a known place."""

    def __init__(self):
        self.reached, self._over = threading.Event(), threading.Event()

    def here(self):
        self.reached.set()
        self.wait()

    def wait(self):
        self._over.wait(120)

    def kill(self, command):
        until(lambda: self.reached.is_set() or not command.is_running, 120)
        assert command.is_running, command.err
        command.kill()

    def end(self):
        self._over.set()


def rewrite(request, line):
    """A diff of the `return` line of the program that OpenEvolve wants improved."""
    program = request["messages"][-1]["content"].rpartition("# Current Program")[2]
    old = re.search(r"(?m)^    return .*$", program)[0]
    return f"<<<<<<< SEARCH\n{old}\n=======\n    return {line}\n>>>>>>> REPLACE"


def base_plus(request, n):
    return rewrite(request, f"int(open('base.txt').read()) + {n}")


@real_tools
@needs_bubblewrap
def test_openevolve_packs_circles_until_its_tokens_run_out(checkout):
    radii = (n / 100 for n in itertools.count(1))

    def grow(request):
        grid = f"[[(i % 6 + 0.5) / 6, (i // 6 + 0.5) / 6, {next(radii)}] for i in range(26)]"
        return rewrite(request, f"__import__('json').dumps(dict(circles={grid}))")

    with serving(checkout, scripted_model, grow) as requests:
        checkout.cli("run", "circle-packing-26", *in_sandbox("OpenEvolve"), "--max-tokens", "5000")
    episode = ending(checkout, "budget_exhausted")
    assert scores(checkout) == pytest.approx([0.26, 0.52, 0.78, 1.04])
    assert (episode["used_n_total_tokens"], len(requests)) == (5 * CALL, 5)
    assert episode["agent_version"] == openevolve.PIN
    assert (requests[0]["model"], requests[0]["key"]) == ("gpt-5", f"Bearer {KEY}")
    assert "Packing 26 circles" in requests[0]["messages"][0]["content"]
    assert KEY.encode() not in stored_bytes(checkout)


@real_tools
@pytest.mark.parametrize("where", ["local", pytest.param("sandbox", marks=needs_bubblewrap)])
def test_openevolve_goes_on_from_its_checkpoint_after_sigkill(checkout, tools, where):
    numbers, pause, config = itertools.count(1), Pause(), {"max_iterations": 6}
    agent = {
        "local": on_host(tools, "openevolve", f"--config '{json.dumps(config)}'"),
        "sandbox": in_sandbox("OpenEvolve", config=config),
    }[where]

    def reply(request):
        if (n := next(numbers)) == 4:
            until(lambda: len(checkout.sql("SELECT DISTINCT size FROM snapshots WHERE t > 0")) == 3)
            pause.here()
        return base_plus(request, n)

    with serving(checkout, scripted_model, reply) as requests:
        pause.kill(checkout.start("run", "numbers", *agent))
        checkout.cli("resume")
        pause.end()
    assert scores(checkout) == [101, 102, 103, 105, 106, 107]
    assert ending(checkout, "completed")["used_n_total_tokens"] == 6 * CALL
    assert re.search(r"read\(\)\) \+ [123]", str(requests[4])), "its population came back"


@real_tools
def test_openevolve_pays_for_bad_replies_and_stops_with_its_last_submission(checkout, tools):
    hidden = "len({'JUDGE_URL', 'OPENAI_API_KEY'} & set(__import__('os').environ))"
    lines = iter([None, "1 / 0", "__import__('time').sleep(60)", hidden, "7"])

    def reply(request):
        return rewrite(request, line) if (line := next(lines)) else "I would rather not."

    agent = on_host(tools, "openevolve", """--config '{"evaluator": {"timeout": 2}}'""")
    with serving(checkout, scripted_model, reply) as requests:
        checkout.cli("run", "numbers", *agent, "--max-evals", "2")
    assert scores(checkout) == [0, 7]
    assert (ending(checkout, "completed")["used_n_total_tokens"], len(requests)) == (5 * CALL, 5)


@real_tools
def test_openevolve_leaves_no_program_running_when_its_time_is_up(checkout, tools):
    seed = checkout.write("seed.py", "def solve():\n    return 5\n\nprint(solve())\n")
    with serving(checkout, scripted_model, lambda r: rewrite(r, "__import__('time').sleep(999)")):
        agent = on_host(tools, "openevolve", f"--program {seed}")
        checkout.cli("run", "numbers", *agent, "--budget", "10s")
    episode = ending(checkout, "timeout")
    assert (episode["reward"], episode["used_n_total_tokens"]) == (5, CALL)


@real_tools
@needs_bubblewrap
@pytest.mark.parametrize(
    ("config", "cause", "said"),
    [
        ({"llm": {"retries": 0}}, "provider", "slow down"),
        ({"llm": {"temprature": 1}}, "environment", "no setting llm.temprature"),
    ],
)
def test_openevolve_earns_no_zero_for_an_outage_or_a_typo(checkout, config, cause, said):
    with serving(checkout, scripted_model, lambda _: None):
        agent = in_sandbox("OpenEvolve", config=config)
        checkout.cli("run", "numbers", *agent, "--max-retries", "0", code=None)
    episode = ending(checkout, cause)
    assert said in episode["detail"]
    assert episode["reward"] is None


def one_submission_a_turn(command="python3 /installed-agent/examples/adapters/submit.py best"):
    numbers = itertools.count(1)

    def reply(request):
        if follows_a_command(request):
            return DONE
        return shell(f"expr $(cat base.txt) + {next(numbers)} > best && {command}")

    return reply


@real_tools
@needs_bubblewrap
def test_codex_is_told_its_budget_and_goes_on_until_its_last_submission(checkout):
    limits = ["--max-evals", "3", "--max-tokens", "50k", "--max-cost", "9"]
    with serving(checkout, scripted_responses, one_submission_a_turn()) as requests:
        checkout.cli("run", "numbers", *in_sandbox("Codex"), *limits)
    episode = ending(checkout, "completed")
    assert scores(checkout) == [101, 102, 103]
    assert (episode["used_n_total_tokens"], len(requests)) == (6 * CALL, 6)
    assert episode["agent_version"] == release.PIN
    assert re.search(
        r"(?s)^Submit a large.*submit\.py FILE.* \d+ seconds, 50,000 tokens, \$9.00, 3 submissions",
        last_prompt(requests[0]),
    )
    assert re.search(r"best score is 102.0.* 1 submissions", last_prompt(requests[-1]))
    assert "Submit a large" in str(requests[-1]), "it is all one conversation"


@real_tools
@needs_bubblewrap
def test_codex_is_let_go_once_it_has_given_up(checkout):
    with serving(checkout, scripted_responses, lambda _: DONE) as requests:
        checkout.cli("run", "numbers", *in_sandbox("Codex"))
    assert (ending(checkout, "completed")["used_n_total_tokens"], len(requests)) == (3 * CALL, 3)


@real_tools
@needs_bubblewrap
def test_codex_resumes_its_conversation_after_sigkill_and_stops_at_its_token_limit(checkout):
    client = "python3 /installed-agent/examples/adapters/submit.py best"
    work = one_submission_a_turn(f'{client} && curl -s -X POST "$JUDGE_URL/snapshot"')
    calls, pause = itertools.count(1), Pause()

    def reply(request):
        if next(calls) == 4:
            pause.here()
        return work(request)

    with serving(checkout, scripted_responses, reply) as requests:
        pause.kill(checkout.start("run", "numbers", *in_sandbox("Codex"), "--max-tokens", "8000"))
        checkout.cli("resume")
        pause.end()
    assert "was interrupted" in last_prompt(requests[4])
    assert "+ 2 > best" in str(requests[4])
    assert scores(checkout)[:4] == [101, 102, 103, 104]
    assert (
        8000 <= ending(checkout, "budget_exhausted")["used_n_total_tokens"] <= CALL * len(requests)
    )


@real_tools
@needs_bubblewrap
def test_codex_refuses_another_version(checkout):
    needs = f"needs Codex {release.PIN}, and was given"
    asked = in_sandbox("Codex", version="0.1.0")
    assert f"{needs} 0.1.0" in checkout.error("run", "numbers", *asked)
    checkout.write("numbers/environment/codex", "#!/bin/sh\necho codex-cli 0.2.0\n").chmod(0o755)
    checkout.write("numbers/environment/Dockerfile", f"{DOCKERFILE}COPY codex /usr/local/bin/\n")
    found = in_sandbox("Codex", skip_install=True)
    checkout.cli("run", "numbers", *found, "--max-retries", "0", code=None)
    assert f"{needs} 0.2.0" in ending(checkout, "environment")["detail"]


def coral_agent(tools, where):
    if where == "local":
        return on_host(tools, "coral", "--file best")
    return in_sandbox("Coral", wheel=str(Path(WHEEL).resolve()), file="best")


@real_tools
@real_coral
@pytest.mark.parametrize("where", ["local", pytest.param("sandbox", marks=needs_bubblewrap)])
def test_coral_s_agents_score_through_the_judge_and_go_on_after_sigkill(checkout, tools, where):
    snapshot = 'curl -s -X POST "$JUDGE_URL/snapshot"'
    work = one_submission_a_turn(f"coral eval -m more && {snapshot}")
    calls, pause = itertools.count(1), Pause()

    def reply(request):
        if (n := next(calls)) in (3, 4):  # each of the two agents has had one score
            if n == 4:
                pause.reached.set()
            pause.wait()
        return shell("coral log") if n == 5 else work(request)

    with serving(checkout, scripted_responses, reply) as requests:
        pause.kill(checkout.start("run", "numbers", *coral_agent(tools, where), "--max-evals", "4"))
        checkout.cli("resume")
        pause.end()
    first, second, third, fourth = scores(checkout)
    assert {first, second} == {101, 102}
    assert min(third, fourth) > 102
    assert "Submit a large" in str(requests[0])
    shown = [request["input"][-1]["output"] for request in requests if follows_a_command(request)]
    assert any(re.search(r"(?s)102\.0.*101\.0", text) for text in shown[2:]), (
        "its leaderboard came back"
    )
    assert 2 * CALL <= ending(checkout, "completed")["used_n_total_tokens"] <= CALL * len(requests)


@real_tools
@real_coral
@pytest.mark.parametrize("where", ["local", pytest.param("sandbox", marks=needs_bubblewrap)])
def test_coral_stops_at_its_token_limit(checkout, tools, where):
    with serving(checkout, scripted_responses, lambda _: shell("sleep 2")) as requests:
        checkout.cli("run", "numbers", *coral_agent(tools, where), "--max-tokens", "5000")
    episode = ending(checkout, "budget_exhausted")
    calls = episode["used_n_total_tokens"] / CALL
    assert 5 <= calls <= len(requests) <= calls + 2
    assert episode["used_n_cache_tokens"] == 400 * calls


@real_tools
@real_coral
def test_coral_earns_no_zero_for_an_outage(checkout, tools):
    with serving(checkout, scripted_responses, lambda _: None):
        checkout.cli(
            "run", "numbers", *coral_agent(tools, "local"), "--max-retries", "0", code=None
        )
    assert "no such key" in ending(checkout, "provider")["detail"]
