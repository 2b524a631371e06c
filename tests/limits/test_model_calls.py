"""What an agent meets at the gateway."""

import time

import pytest

from scoreledger.runner.gateway import proxy
from scoreledger.runner.provider_client import Providers
from tests.limits.table import row
from tests.support.calls import agent_with_model, request_for
from tests.support.provider import Raw, Says, stream, written


@row("A request to a model")
def test_size_of_a_request(project, limit):
    path, body = request_for("chat")
    with agent_with_model(project) as (_, agent):
        assert agent.send(path, body.ljust(limit)).status == 200
        assert agent.send(path, b"", agent.headers() | {"Content-Length": limit + 1}).status == 413


@row("A model's reply")
def test_size_of_a_reply(project, limit):
    sizes = [limit, limit + 1]

    def script(call):
        return Raw(200, written(call, Says("Hello.")).body.ljust(sizes.pop(0)))

    with agent_with_model(project, script=script) as (_, agent):
        assert [agent.ask().status for _ in range(2)] == [200, 502]
        agent.puppet.submit(1)
    assert project.column("SELECT fault FROM model_calls") == [None, "connection"]


@pytest.mark.thorough
@row("Reading a reply that the agent no longer waits for")
def test_time_for_an_unwanted_reply(project, limit):
    def stalling(call):
        yield written(call, Says("Hello.")).body[0]
        model.closing.wait()

    with agent_with_model(project, script=lambda call: stream(stalling(call))) as (model, agent):
        with agent.streaming() as reply:
            reply.read(1)
        agent.puppet.submit(1)
    [call] = project.sql("FROM model_calls")
    assert (call["fault"], call["n_output_tokens"]) == ("abandoned", None)
    assert call["latency_sec"] >= proxy.DRAIN_SEC == limit


@row("A wait that a provider asks for")
def test_longest_wait(monkeypatch, limit):
    providers = Providers()
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    for asked in (limit - 1, limit + 1):
        providers.heed(asked, 429, {"retry-after": str(asked)}, bytearray())
    assert [providers.wait_sec(limit - 1), providers.wait_sec(limit + 1)] == [limit - 1, limit]


@row("Time that an agent's clock is stopped for such waits, between resumes")
def test_longest_pause(limit):
    assert [proxy.longest_pause_sec(budget) for budget in (1, limit + 1)] == [limit, limit + 1]
