"""What passes through the gateway, and what it logs of that."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import pytest

from scoreledger import InputError, Lab
from scoreledger.errors import RedactedError
from tests.support.bundles import by_the_example, verify
from tests.support.callers import caller
from tests.support.calls import APIS, MODELS, Client, agent_with_model, request_for
from tests.support.processes import until
from tests.support.provider import KEY, Raw, Says, error, provider, stream, written
from tests.support.stored import all_stored_text

_COUNTS = (
    "n_input_tokens, n_cache_tokens, n_cache_write_tokens, n_output_tokens, n_reasoning_tokens"
)


def body_of(raw):
    return raw.body if isinstance(raw.body, bytes) else b"".join(raw.body)


def test_each_api_passes_unchanged_and_is_logged_with_the_provider_s_own_counts(project):
    usage = {"chat": {"stream_options": {"include_usage": True}}}
    cases = [(api, is_stream) for api in APIS for is_stream in (False, True)]
    with agent_with_model(project) as (model, agent):
        assert KEY not in json.dumps(agent.puppet.env)
        for n, (api, is_stream) in enumerate(cases):
            answer = agent.ask(api, stream=is_stream, **usage.get(api, {}))
            call = model.calls[n]
            assert answer.body == body_of(written(call, Says("Hello."), n))
            assert answer.headers["x-request-id"] == f"req{n}"
            assert KEY in str(call.headers) and agent.key not in str(call.headers)
        agent.puppet.call("/usage", {"n_input_tokens": 5, "cost_usd": 0.01})

    rows = project.sql("FROM model_calls")
    counts = project.sql(f"SELECT {_COUNTS} FROM model_calls")
    assert [tuple(row.values()) for row in counts] == [call.counts for call in model.calls]
    for n, (row, (api, _)) in enumerate(zip(rows, cases, strict=True)):
        assert row["api"].startswith(api)
        assert row["model_requested"] == row["model_answered"] == MODELS[api]
        assert (row["n"], row["status"], row["request_id"]) == (n, 200, f"req{n}")
        assert (row["fault"], row["host"]) == (None, None)
    assert rows[0]["price"] == {"input_mtok": 2.5, "cache_read_mtok": 1.25, "output_mtok": 10} | {
        name: rate for name, rate in rows[0]["price"].items() if name.endswith("_kcount")
    }
    assert rows[0]["cost_usd"] == pytest.approx((700 * 2.5 + 300 * 1.25 + 100 * 10) / 1e6)

    episode, total = project.episode(), model.tokens.input + model.tokens.output
    assert (episode["usage_evidence"], episode["used_n_total_tokens"]) == ("observed", total)
    assert (episode["reported_n_total_tokens"], episode["model_calls"]) == (5, 8)
    assert episode["used_cost_usd"] is None, "OpenAI has no price for Claude"
    assert episode["served_models"] == list(dict.fromkeys(MODELS.values()))
    report = project.cli("report").out
    assert f"{total:,} tokens" in report.partition("own count differs")[2]
    by_model = {row["model"]: row for row in project.rows("report", "--kind", "models")}
    assert by_model["gpt-4o"]["cost_usd"] == pytest.approx(sum(r["cost_usd"] for r in rows[:4]))
    assert (by_model["gpt-4o"]["calls"], by_model["claude-sonnet-4-5"]["unpriced"]) == (4, 2)

    logged = Lab(project.lab).model_call(episode["episode_id"], 5)
    assert logged.request == request_for("messages", stream=True)[1]
    assert logged.reply == body_of(written(model.calls[5], Says("Hello."), 5))
    assert project.cli("call", episode["episode_id"], 5, "--reply").out.encode() == logged.reply
    assert "has 8 model calls" in project.error("call", episode["episode_id"], 8)
    project.cli("export", "--output", "lab.zip")
    assert by_the_example(project.root / "lab.zip", verify(project.lab).replay.keys[0])


def test_a_stream_comes_as_it_is_sent_and_its_end_only_once_it_is_logged(project):
    holds, go_on = project.root / "holds", threading.Semaphore(0)
    holds.mkdir()
    project.env["SCORELEDGER_TEST_HOLDS"] = str(holds)

    def script(call):
        def slowly(chunks):
            for chunk in chunks:
                go_on.acquire()
                yield chunk

        sent[:] = written(call, Says("Hello there.")).body
        return stream(slowly(sent))

    sent = []
    with agent_with_model(project, script=script) as (_, agent), ThreadPoolExecutor() as pool:
        for api in APIS:
            (holds / "reply.logged").touch()
            with agent.streaming(api, stream_options={"include_usage": True}) as reply:
                for chunk in sent[:-1]:
                    go_on.release()
                    assert reply.read(len(chunk)) == chunk
                go_on.release()
                last = pool.submit(reply.read)
                until((holds / "held").exists)
                assert not last.done()
                (holds / "held").unlink()
                assert last.result() == sent[-1]


def test_usage_is_asked_for_and_kept_from_an_agent_that_did_not_ask(project):
    def strict(call):
        if "stream_options" in call.body:
            return error(422, "stream_options: extra inputs are not permitted")
        return stream(written(call._replace(body=call.body | asking), Says("Hi")).body)

    asking = {"stream_options": {"include_usage": True}}
    with agent_with_model(project) as (model, agent):
        answer = agent.ask(stream=True)
        unasked = model.calls[0]._replace(body={"model": "gpt-4o", "stream": True})
        assert answer.body == body_of(written(unasked, Says("Hello.")))
        model.script = strict
        assert [agent.ask(stream=True).status for _ in range(2)] == [200, 200]
    assert project.column("SELECT status FROM model_calls") == [200, 422, 200, 200]
    assert project.column("SELECT n_output_tokens FROM model_calls") == [100, None, 102, 103]


def test_only_inference_with_this_epoch_s_token_is_forwarded(project):
    with provider() as model:
        project.env |= model.variables
        first = project.start_puppet("run", project.task(), "--model", "openai/gpt-4o")
        old = Client.of(first.env)
        assert old.ask().status == 200
        first.command.kill()
        second = project.resume_puppet()
        agent = Client.of(second.env)

        for key in (old.key, "guess", ""):
            assert Client(agent.root, key).ask().status == 401
        assert agent.send(*request_for("chat"), headers={}).status == 401
        assert Client(agent.root.replace(agent.key, old.key), old.key).ask().status == 403
        for path in (
            *(
                "/v1/files",
                "/v1/batches",
                "/v1/messages/batches",
                "/v1/organization/admin_api_keys",
            ),
            *("/v1/responses/id0", "/v1beta/cachedContents", "/submit", "/other/v1/messages"),
            *("/v1/messages/../files", "/v1/chat/completions/%2e%2e/%2e%2e/files"),
            *("/v1beta/models/../files/x:generateContent", "//example.invalid/v1/messages"),
        ):
            assert agent.send(path).status == 404, path
        assert agent.send("/v1/chat/completions", None, method="GET").status == 404
        assert (
            agent.send("/v1/responses", None, {"Upgrade": "websocket"} | agent.headers()).status
            == 426
        )
        for body in (b"", b"[]", b"{", b"[" * 10**5):
            assert agent.send("/v1/messages", body).status == 400
        zipped = agent.headers() | {"Content-Encoding": "gzip"}
        assert agent.send("/v1/messages", b"{}", zipped).status == 415
        assert (len(model.calls), model.others) == (1, [])

        path, body = request_for("gemini")
        assert agent.send(f"{path}?key={agent.key}", body, {}).status == 200
        assert (model.calls[-1].path, model.calls[-1].headers["x-goog-api-key"]) == (path, KEY)
        assert agent.ask(text="half a pair: \ud83d").status == 200
        assert agent.send("/v1/messages/count_tokens").status == 200
        second.finish()
    assert project.column("SELECT fault FROM model_calls") == [None] * 4
    assert project.episode()["unmetered_calls"] == 0


def test_a_provider_s_faults_reach_the_agent_as_they_are_and_are_logged(project):
    overloaded = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
    with agent_with_model(project) as (model, agent):
        model.script = lambda _: error(400, "too long", x_trace="abc")
        answer = agent.ask()
        assert (answer.status, answer.body) == (400, error(400, "too long").body)
        assert answer.headers["x-trace"] == "abc"

        model.script = lambda _: Raw(307, b"", {"Location": f"{model.url}/files"})
        assert agent.ask().status == 307

        model.script = lambda call: stream([written(call, Says("Hi")).body[0], overloaded])
        assert agent.ask("messages", stream=True).body.endswith(overloaded)

        model.script = lambda call: stream([*written(call, Says("Hi")).body[:2], None])
        with pytest.raises(IncompleteRead):
            agent.ask("messages", stream=True)

        model.script = lambda _: Raw(200, b'{"choices": []}')
        assert agent.ask().body == b'{"choices": []}'
        assert "the usage of call 4 is unknown" in agent.puppet.command.err

        model.script = lambda _: Raw(200, [b"{", None])
        assert agent.ask().status == 502
        agent.puppet.submit(1)
    rows = project.sql("SELECT status, fault, error, n_output_tokens FROM model_calls")
    assert [(row["status"], row["fault"]) for row in rows] == [
        *((400, "error"), (307, "error"), (200, "error")),
        *((200, "connection"), (200, "unmetered"), (200, "connection")),
    ]
    assert rows[0]["error"] == "HTTP 400: some_error: too long"
    assert rows[2]["error"] == "an error inside the reply: overloaded_error"
    assert {row["n_output_tokens"] for row in rows} == {None}
    episode = project.episode()
    assert (episode["unmetered_calls"], episode["used_n_total_tokens"]) == (4, None)
    assert (episode["cause"], episode["reward"], model.others) == ("completed", 1, [])


def test_a_reply_that_the_agent_hangs_up_on_is_still_metered(project):
    has_left = threading.Event()

    def script(call):
        def chunks():
            first, *rest = written(call, Says("Hello.")).body
            yield first
            has_left.wait()
            yield from rest

        return stream(chunks())

    with agent_with_model(project, script=script) as (_, agent):
        with agent.streaming() as reply:
            reply.read(1)
        threading.Timer(1, has_left.set).start()
    assert project.sql("SELECT fault, n_output_tokens AS n FROM model_calls") == [
        {"fault": None, "n": 100}
    ]


def test_a_call_that_is_on_its_way_at_ctrl_c_is_still_metered(project):
    def script(_):
        until(lambda: "stopping" in command.err)
        time.sleep(2)
        return Says("Hello.")

    with provider(script) as model:
        project.env |= model.variables
        command = project.start(*caller(project))
        until(lambda: model.calls)
        command.send_signal(signal.SIGINT)
        command.finish(130)
    episode = project.episode()
    assert (episode["status"], episode["used_n_total_tokens"]) == ("interrupted", 1100)
    page = project.cli("report", "--format", "html").out
    assert "Model call 0" in page and "1,000 tokens in, 100 out" in page


def test_calls_go_by_the_proxy_that_the_agent_would_have_used(project):
    with provider() as proxy:
        address = proxy.url.replace("127.0.0.1", "0.0.0.0")  # no proxy is asked for loopback
        project.env |= proxy.variables | {"OPENAI_BASE_URL": address, "http_proxy": proxy.root}
        project.cli(*caller(project))
    assert [call.path for call in proxy.calls] == [f"{address}/chat/completions"]
    assert project.episode()["used_n_total_tokens"] == 1100


def test_no_secret_is_stored_even_where_a_stream_cuts_it_up(project):
    own, foreign = "hf_" + "aB3dE5gH7j" * 3 + "kL9m", "ghp_" + "Zq8Lm2Xv5Rt1" * 3
    project.env["HF_TOKEN"] = own
    with agent_with_model(project) as (model, agent):
        model.script = lambda _: error(401, f"bad key {KEY}", x_echo=KEY)
        answer = agent.ask(text=f"HF_TOKEN={own} GITHUB_TOKEN={foreign} OPENAI_API_KEY={agent.key}")
        assert KEY not in str(answer)
        assert own in str(model.calls[0].body) and foreign in str(model.calls[0].body)
        model.script = lambda _: Says(f"I saw {own} and API_KEY={agent.key}, at a secret place")
        for api in APIS:
            agent.ask(api, "where? " + os.urandom(100).hex(), stream=True)
        agent.ask(text=os.urandom(200_000).hex() + "a secret place")
    stored = all_stored_text(project)
    assert not any(secret.encode() in stored for secret in (KEY, own, foreign))
    assert b"a secret place" in stored

    project.cli("redact", "--containing", "secret place", "--reason", "private")
    project.cli("import", project.lab, "--lab", "copy")
    project.lab = project.root / "copy"
    project.env["SCORELEDGER_LAB"] = str(project.lab)
    assert b"a secret place" not in all_stored_text(project)
    lab, episode = Lab(project.lab), project.episode()
    assert episode["used_n_total_tokens"] == model.tokens.input + model.tokens.output
    assert b"HF_TOKEN=***" in lab.model_call(episode["episode_id"], 0).request
    with pytest.raises(RedactedError):
        lab.model_call(episode["episode_id"], 1)
    with pytest.raises(InputError, match="whole numbers"):
        lab.model_call(episode["episode_id"], "1")


def test_a_conversation_is_stored_once_and_reads_back_whole(project):
    requests, turns = [], {name: [] for name in "ab"}
    with agent_with_model(project) as (_, agent):
        for n in range(40):
            turns[name := "ab"[n % 2]].append({"role": "user", "content": os.urandom(2000).hex()})
            requests.append(request_for("chat", messages=turns[name]))
            agent.send(*requests[-1])
    stored = sum(len(one) for e in project.events("model.request") for one in e.payloads.values())
    assert stored < 0.7 * (len(requests[-1][1]) + len(requests[-2][1])), "hex packs to 0.6"
    lab, episode = Lab(project.lab), project.episode()["episode_id"]
    assert [lab.model_call(episode, n).request for n in (38, 39)] == [r[1] for r in requests[-2:]]
