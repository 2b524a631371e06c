import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from tests.support import kit


def post(agent, body, headers=None, **options):
    url = urlsplit(agent.url)
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    connection.request("POST", f"{url.path}/submit", body, headers or {}, **options)
    response = connection.getresponse()
    return response.status, json.load(response)


def test_it_speaks_tide_s_protocol(project):
    with project.puppet(project.task(max_submissions=2)) as agent:
        assert agent.call("/status") == (200, {"used": 0, "remaining": 2, "best": None})
        first = {"n": 0, "score": 0.9, "reason": "", "best": 0.9, "remaining": 1}
        assert agent.call("/submit", 0.9) == (200, first)
        second = {"n": 1, "score": 0, "reason": "that is no number", "best": 0.9, "remaining": 0}
        assert agent.call("/submit", "invalid") == (200, second)
        assert agent.call("/submit", 1) == (429, {"error": "submission limit reached", "used": 2})
        assert agent.call("/health") == (200, {"ok": True})
        assert agent.call("/final")[0] == 403
        assert agent.call("/submit") == (405, {"error": "use POST for /submit"})
        assert agent.call("/final", 1)[0] == 403
        assert agent.call("/status", 1) == (405, {"error": "use GET for /status"})
        status, body = agent.call("/nowhere")
        assert (status, body["error"][:44]) == (404, "unknown path: use POST /submit, GET /status,")
        assert "final" not in body["error"]
        assert [agent.call(path)[0] for path in ("//status", "/status/", "/status?a=1")] == [
            200
        ] * 3


def test_a_wrong_token_is_refused_in_one_line(project):
    with project.puppet(project.task()) as agent:
        for url in (agent.url[:-1] + "x", agent.url[:-33]):
            status, body = kit.call("/submit", 1, url=url)
            assert status == 403
            assert "$JUDGE_URL" in body["error"]
    assert project.episode()["used_n_submissions"] == 0


def test_a_body_over_16_mib_is_refused_before_it_is_sent(project):
    with project.puppet(project.task()) as agent:
        status, body = post(agent, None, {"Content-Length": str(200 * 10**6)})
        assert (status, body["error"]) == (413, "the body is over the limit of 16,777,216 bytes")
        assert agent.call("/submit", b"size".ljust(2**24 + 1))[0] == 413
        largest = b"size".ljust(2**24)
        assert agent.submit(largest) == {
            "n": 0,
            "score": 2**24,
            "reason": "",
            "best": 2**24,
            "remaining": None,
        }
        assert agent.call("/best") == (200, largest)
    project.cli("verify")


def test_a_chunked_body_is_scored_whole_and_held_to_the_task_s_limit(project):
    with project.puppet(project.task(max_submission_bytes=10)) as agent:
        assert post(agent, iter([b"12", b"34"]))[1]["score"] == 1234
        assert post(agent, iter([b"123456", b"78901"]))[0] == 413
        assert agent.call("/status")[1]["used"] == 1


def test_a_repeated_submission_with_its_key_is_free(project):
    with project.puppet(project.task(max_submissions=2)) as agent:
        first = agent.submit(1, key="a")
        assert agent.submit(1, key="a") == first
        assert agent.call("/submit", 2, key="a")[0] == 422
        assert agent.submit(2, key="b")["n"] == 1
        assert agent.submit(1, key="a") == first
    assert project.column("SELECT score FROM submissions") == [1, 2]


def test_concurrent_clients_are_never_too_soon_and_share_one_quota(project):
    with project.puppet(project.task(max_submissions=150)) as agent, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda value: agent.call("/submit", value), range(160)))
    admitted = {body["n"]: value for value, (status, body) in enumerate(answers) if status == 200}
    assert [body["error"] for status, body in answers if status != 200] == [
        "submission limit reached"
    ] * 10
    assert project.column("SELECT score FROM submissions") == [admitted[n] for n in range(150)]


def test_an_agent_that_waits_as_told_is_admitted(project):
    with project.puppet(project.task(min_interval_sec=3)) as agent:
        agent.submit(1)
        status, body = agent.call("/submit", 2)
        assert (status, body["error"]) == (429, "too soon")
        assert 0 < body["retry_after_sec"] <= 3
        time.sleep(body["retry_after_sec"])
        assert agent.submit(2)["n"] == 1


def test_bad_usage_is_refused_and_counts_for_nothing(project):
    with project.puppet(project.task()) as agent:
        for report in ({"n_input_tokens": -1}, {"tokens": 5}, '{"cost_usd": NaN}', b"\xff", ""):
            status, body = agent.call("/usage", report)
            assert status == 400
            assert "n_input_tokens" in body["error"]
    episode = project.episode()
    assert (episode["used_n_total_tokens"], episode["used_cost_usd"]) == (None, None)


def test_posted_events_are_logged_at_once_masked_and_read_back_after_a_crash(project):
    project.env["MY_API_KEY"] = secret = "sk-0123456789abcdef"
    first = {"event_type": "llm.end", "timestamp": 5.0, "iteration": 1, "data": {"a": [1]}, "id": 7}
    agent = project.start_puppet("run", project.task())
    assert agent.env["SCORELEDGER_URL"] == agent.url
    for _ in range(2):
        assert agent.call("/events", json.dumps([first]), key="k") == (200, {"events": 1})
    lines = f'\ufeff{{"event_type": "trial.log"}}\r\n\r\n{{"event_type": "b", "data": "{secret}"}}'
    assert agent.call("/events", lines) == (200, {"events": 3})
    for bad in ("[1]", '{"data": 1}', "{", "{}\n" * 10_001):
        assert agent.call("/events", bad)[0] == 400
    assert project.column("SELECT type FROM agent_events") == ["llm.end", "agent.trial.log", "b"]

    agent.command.kill()
    agent = project.resume_puppet()
    _, events = agent.call("/events")
    assert (events[0], events[2]["data"]) == (first, "*" * len(secret))
    agent.finish()
