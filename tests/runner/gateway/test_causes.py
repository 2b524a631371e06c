"""Whose fault an ending is, where the gateway saw the calls."""

import socket

import pytest

from tests.support.callers import caller
from tests.support.provider import Says, error, provider

_BLAMING = "sys.exit('openai.RateLimitError: Error code: 429 - rate limit exceeded')"
_SILENT = "sys.exit(1)"
_NO_RETRY = ("--max-retries", 0)


@pytest.mark.parametrize(
    ("reply", "then", "cause", "category"),
    [
        (Says("Hello."), _BLAMING, "agent_crash", "agent_crash"),
        (Says("Hello."), "sys.exit(75)", "provider", "provider"),
        (error(503), _SILENT, "provider", "provider"),
        (error(503), "", "provider", "provider"),
        (error(503), "submit(1)", "completed", None),
        (error(403), _SILENT, "provider", "configuration"),
        (error(400, "Your credit balance is too low"), _SILENT, "provider", "provider"),
        (error(400, "prompt is too long"), _BLAMING, "agent_crash", "agent_crash"),
        (Says("Hello."), f"ask('small'); {_SILENT}", "agent_crash", "agent_crash"),
    ],
)
def test_the_last_call_decides_and_not_the_agent_s_output(project, reply, then, cause, category):
    with provider(lambda call: error(404) if call.model == "small" else reply) as model:
        project.env |= model.variables
        project.cli(*caller(project, then=then), *_NO_RETRY, code=int(cause == "provider"))
    episode = project.episode()
    assert (episode["cause"], episode["failure_category"]) == (cause, category)
    assert (episode["reward"] is None) == (cause == "provider")


def test_an_outage_is_retried_and_its_call_is_the_evidence(project):
    with provider(lambda _: error(529, "Overloaded")) as model:
        project.env |= model.variables
        run = caller(project, then="ask() == 200 or sys.exit(1); submit(1)")
        project.cli(*run, *_NO_RETRY, code=1)
        [failure] = project.rows("failures")
        assert failure["evidence"][0]["text"] == "HTTP 529: some_error: Overloaded"
        model.script = lambda _: Says("Hello.")
        project.cli(*run)
    assert project.sql("SELECT tries, reward FROM episodes") == [{"tries": 2, "reward": 1}]
    assert project.column("SELECT try_number FROM model_calls") == [0, 0, 1, 1]


def test_time_that_went_on_a_server_that_is_down_earns_no_zero(project):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        project.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{unserved.getsockname()[1]}/v1"
        run = caller(project, then="[time.sleep(0.2) for _ in iter(ask, 200)]")
        result = project.cli(*run, "--budget", "3s", *_NO_RETRY, code=1)
    assert "a call to the model failed: no reply came" in result.err
    assert (project.episode()["cause"], project.episode()["reward"]) == ("provider", None)
