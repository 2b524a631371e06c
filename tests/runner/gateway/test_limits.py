"""Token and dollar limits, a sweep's cap, and a provider's rate limit."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.bundles import verify
from tests.support.callers import DOLLAR_A_CALL, caller
from tests.support.calls import Client, agent_with_model
from tests.support.processes import until
from tests.support.provider import Raw, Says, error, provider


def test_a_limit_holds_across_a_resume_and_a_fork_whatever_the_agent_reports(project):
    with provider() as model:
        project.env |= model.variables
        first = project.start_puppet(
            "run", project.task(), "--model", "openai/gpt-4o", "--max-tokens", 3000
        )
        for _ in range(2):
            assert Client.of(first.env).ask().status == 200
        first.call("/usage", {"n_input_tokens": 1})
        first.call("/snapshot", b"")
        first.command.kill()
        second = project.resume_puppet()
        assert second.env["SCORELEDGER_MAX_TOKENS"] == "792"
        Client.of(second.env).ask()
        assert "its tokens ran out" in second.command.finish().err
        source = project.episode()
        assert (source["cause"], source["used_n_total_tokens"]) == ("budget_exhausted", 3324)

        fork = project.await_puppet(project.start("fork", source["episode_id"], "--at", 0))
        Client.of(fork.env).ask()
        fork.command.finish()
    [forked] = project.sql("FROM episodes WHERE fork_of IS NOT NULL")
    assert (forked["used_n_total_tokens"], forked["usage_evidence"]) == (2208 + 1124, "observed")


def test_parallel_calls_overshoot_only_by_those_in_flight(project):
    together = threading.Barrier(8)

    def script(_):
        together.wait(30)
        return Says("Hello.")

    with provider(script) as model:
        project.env |= model.variables
        project.cli(*caller(project, calls=100, threads=8), *DOLLAR_A_CALL, "--max-cost", 0.5)
    episode = project.episode()
    assert (episode["cause"], len(model.calls)) == ("budget_exhausted", 8)
    assert episode["used_n_total_tokens"] == model.tokens.input + model.tokens.output


def test_an_agent_that_reports_calls_past_the_gateway_is_held_to_those_too(project):
    with agent_with_model(project, "--max-tokens", 3000) as (_, agent):
        agent.ask()
        agent.puppet.call("/usage", {"n_input_tokens": 3000})
        agent.puppet.command.finish()
    episode = project.episode()
    assert (episode["cause"], episode["used_n_total_tokens"]) == ("budget_exhausted", 1100)


def test_usage_from_before_the_gateway_was_there_stays_used(project):
    first = project.start_puppet("run", project.task(), "--model", "openai/gpt-4o")
    assert "OPENAI_BASE_URL" not in first.env, "with no key and no server, it finds its own"
    first.call("/usage", {"n_input_tokens": 500})
    first.command.kill()
    with provider() as model:
        project.env |= model.variables
        second = project.resume_puppet()
        Client.of(second.env).ask()
        second.finish()
    episode = project.episode()
    assert (episode["used_n_total_tokens"], episode["usage_evidence"]) == (1600, "reported")


def test_a_reply_with_no_usage_is_passed_on_and_stops_an_episode_that_has_a_limit(project):
    with provider(lambda _: Raw(200, b'{"choices": []}')) as model:
        project.env |= model.variables
        limits = ("--max-tokens", 10**6, "--max-retries", 0)
        result = project.cli(*caller(project, calls=100), *limits, code=1)
    assert "could not be metered" in result.err
    episode = project.episode()
    assert (episode["exception_type"], episode["reward"]) == ("UnmeteredReplyError", None)
    assert (episode["failure_category"], len(model.calls)) == ("configuration", 1)


def test_a_dollar_limit_refuses_a_model_with_no_price_before_it_is_called(project):
    with agent_with_model(project, "--max-cost", 5) as (model, agent):
        agent.puppet.submit(1)
        answer = agent.ask(model="unlisted")
        assert (answer.status, model.calls) == (400, [])
        assert b"model_info" in answer.body
        for flag in ("--max-cost", "--max-total-cost"):
            said = project.error(*caller(project, model="openai/unlisted"), flag, 1)
            assert f"{flag} cannot be enforced: the price of openai/unlisted" in said


def test_an_agent_that_fails_for_want_of_a_price_earns_no_zero(project):
    with provider() as model:
        project.env |= model.variables
        run = caller(project, calls=0, then="assert ask('unlisted') == 200")
        result = project.cli(*run, "--max-cost", 5, "--max-retries", 0, code=1)
    assert "model_info" in result.err and "gateway=false" not in result.err
    episode = project.episode()
    assert (episode["reward"], episode["failure_category"]) == (None, "configuration")


def test_a_limit_that_nothing_was_counted_for_is_warned_of(project):
    result = project.cli("run", project.task(), *project.local("submit(1)"), "--max-tokens", 9)
    assert "its limit could not be enforced: with --model" in result.err


def test_a_sweep_pauses_at_its_cap_and_continues_under_a_larger_one(project):
    with provider() as model:
        project.env |= model.variables
        run = (*caller(project, calls=3), *DOLLAR_A_CALL, "-n", 3, "--concurrent", 1)
        result = project.cli(*run, "--max-total-cost", "$4", code=1)
        assert (
            "has cost $4.06, and its cap is $4.00" in result.err
            and "--max-total-cost" in result.err
        )
        assert len(model.calls) == 4
        statuses = ["finished", "interrupted", "planned"]
        assert project.column("SELECT status FROM episodes") == statuses
        assert project.rows("status")[0]["status"] == "paused"

        assert "$4.06 of $4.00" in project.cli("status").out

        project.cli("resume", code=1)
        project.cli(*run, "-n", 4, code=1)
        assert len(model.calls) == 4
        project.cli("resume", "--max-total-cost", 20)
    assert len(model.calls) == 12
    assert project.column("SELECT cause FROM episodes") == ["completed"] * 4
    verify(project.lab)


def test_a_cap_in_a_sweep_file_counts_reported_dollars_too(project):
    command = project.agent("must('/usage', {'cost_usd': 1}); time.sleep(2)")
    lines = f"local = true\nattempts = 3\nconcurrency = 1\nagents = [{{command = {command!r}}}]"
    file = project.write("s.toml", f'tasks = ["{project.task()}"]\nmax_total_cost_usd = 2\n{lines}')
    project.cli("sweep", file, code=1)
    assert project.column("SELECT status FROM episodes") == ["finished", "interrupted", "planned"]


def test_a_rate_limit_is_shared_and_its_wait_is_not_charged(project):
    sent = []

    def script(_):
        sent.append(time.monotonic())
        return error(429, retry_after=5) if len(sent) == 1 else Says("Hello.")

    with provider(script) as model:
        project.env |= model.variables
        run = ("run", project.task(), "--model", "openai/gpt-4o", "-n", 2)
        first = project.start_puppet(*run)
        second = project.await_puppet(first.command)
        refused = Client.of(first.env).ask()
        assert (refused.status, refused.headers["retry-after"]) == (429, "5")
        with ThreadPoolExecutor() as pool:
            clocks = [puppet.call("/usage")[1]["t"] for puppet in (first, second)]
            assert pool.submit(Client.of(second.env).ask).result().status == 200
            idle, waiting = (
                puppet.call("/usage")[1]["t"] - before
                for puppet, before in zip((first, second), clocks, strict=True)
            )
        assert Client.of(first.env).ask().status == 200
        first.exit()
        second.finish()
    [waited] = project.column("SELECT waited_sec FROM model_calls WHERE waited_sec > 0")
    assert sent[1] - sent[0] >= 5
    assert waiting == pytest.approx(idle - waited, abs=0.4 * waited)


def test_a_call_is_not_sent_once_its_agent_has_stopped_waiting(project):
    with provider(lambda _: error(429, retry_after=600)) as model:
        project.env |= model.variables
        command = project.start(*caller(project, calls=2), "--max-retries", 0)
        until(lambda: model.calls)
        project.cli("cancel")
        command.finish(1)
    assert len(model.calls) == 1
