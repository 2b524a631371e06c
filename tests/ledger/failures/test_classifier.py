"""Whose fault a failure is. Each kind stands beside a look-alike that must be told from it."""

import json

import pytest

from scoreledger.ledger.failures.classifier import TryEnding, classify
from scoreledger.ledger.traces import pack, unpacked_lines
from scoreledger.runner.exchange.find_jobs import discover
from scoreledger.runner.exchange.harbor_import import read_job
from tests.support import jobs
from tests.support.project import Project

TASK = "Answer 429 Too Many Requests when the rate limit exceeded flag is on."
NO_TOKENS = {"agent_result": {"n_input_tokens": 0, "n_output_tokens": 0}}
UNKNOWN_TOKENS = {"agent_result": None}
TIMED_OUT = {"exception": jobs.TIMEOUT}
VERIFIER_TIMED_OUT = {
    "reward": None,
    "exception": ("VerifierTimeoutError", "Verifier execution timed out after 60 seconds"),
    "raised_in": "verifier",
}
NO_CREDIT = 'Error: status 402: {"error": {"message": "Insufficient credits"}}'
CHATTER = [f"closing session {number}" for number in range(12)]
FRAMES = [f"    at handler{number} (/opt/agent/client.js:{number}:7)" for number in range(12)]
CRASH = ["Traceback (most recent call last):", '  File "a.py", line 3, in <module>', "    f()"]
TEST_SOURCE = """collected 1 item
=================================== FAILURES ===================================
___________________________________ test_all ___________________________________

    def test_all():
        # No space left on device is what FAILED before
        failed = 0
>       assert failed == 1
E       assert 0 == 1
=========================== short test summary info ============================
FAILED test_outputs.py::test_all - assert 0 == 1
"""


def exited(stdout="None", stderr="None"):
    message = f"Command failed (exit 1): agent --print '{TASK}'\nstdout: {stdout}\nstderr: {stderr}"
    return {"exception": ("NonZeroAgentExitCodeError", message)}


def raised(name, message, **more):
    kind = name.rpartition(".")[2]
    info = jobs.exception_info(kind, message, jobs.START + 150) | more
    info["exception_traceback"] = f"Traceback (most recent call last):\n{name}: {message}\n"
    return {"exception": (kind, message), "exception_info": info}


def said(message, tokens):
    """A trajectory of 20 good steps, and then this."""
    step = {"source": "agent", "message": TASK, "metrics": {"completion_tokens": 50}}
    last = step | {"message": message, "metrics": {"completion_tokens": tokens}}
    steps = [{"source": "user", "message": TASK}, *[step] * 20, last]
    numbered = [one | {"step_id": number} for number, one in enumerate(steps, start=1)]
    return {"files": {"agent/trajectory.json": {"schema_version": "ATIF-v1.2", "steps": numbered}}}


def logged(*lines):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    return {"files": {"agent/agent.txt": text + "\n"}}


def verified(*lines):
    return {"stdout": "\n".join(lines) + "\n"}


RETRY_EVENT = {"type": "system", "subtype": "api_retry", "error_status": 529, "attempt": 9}
KINDS = {
    ("environment", "infrastructure"): [
        raised("daytona.common.errors.DaytonaError", "Failed to execute command: 502"),
        raised("DaytonaNotFoundError", "no such thing"),
        raised("modal.exception.NotFoundError", "it is gone"),
        raised("SandboxTerminatedError", "it is gone"),
        raised("RuntimeError", "failed to connect to the docker API at unix:///s; check if the"),
        raised("MyError", "broke", policy_override={"has_valid_reward": False}),
    ],
    ("verifier", "infrastructure"): [
        verified("\x1b[31mERROR: No matching distribution found for pytest==8\x1b[0m\r"),
        verified("/usr/bin/python3: No module named pytest") | TIMED_OUT,
        verified("anthropic.InternalServerError: Error code: 503 - {}", "reward: 0"),
        verified("collected 1 item", "E   litellm.exceptions.RateLimitError: x", "1 failed in 2s"),
        verified("LLM judge failed: HTTP 429 Too Many Requests", "score 0"),
        verified("503 Server Error: Unavailable for url: https://api.openai.com/v1/responses"),
        verified("google.genai.errors.ClientError: 429 RESOURCE_EXHAUSTED."),
        verified("openai.OpenAIError: The api_key client option must be set"),
        VERIFIER_TIMED_OUT | verified("Running tests...", "Get:1 http://mirror.invalid InRelease"),
        {"reward": None, "exception": ("RewardFileNotFoundError", "none"), "raised_in": "verifier"},
        {"reward": {"reward": float("nan"), "speed": 1, "size": 1}},
    ],
    ("verifier", "unknown"): [
        VERIFIER_TIMED_OUT,
        VERIFIER_TIMED_OUT | verified("collected 2 items", "===== 2 passed in 0.31s ====="),
    ],
    ("configuration", "configuration"): [
        exited() | NO_TOKENS | logged('API Error: 401 {"type":"authentication_error"}'),
        NO_TOKENS | logged("Invalid API key · Please run /login"),
        UNKNOWN_TOKENS | logged("Error: unexpected status 401 Unauthorized"),
        logged("working", "API Error: 401 OAuth token has expired"),
        raised("litellm.exceptions.AuthenticationError", "Incorrect key"),
        exited(stderr="openai.NotFoundError: Error code: 404 - {'code': 'model_not_found'}"),
    ],
    ("provider", "provider"): [
        exited() | said("Credit balance is too low", 0),
        exited(stderr="retrying\nopenai.RateLimitError: Error code: 429"),
        exited() | logged({"type": "result", "is_error": True, "result": "API Error: 529 x"}),
        exited() | logged({"type": "turn.failed", "error": {"message": "Quota exceeded"}}),
        raised("RuntimeError", "litellm.ServiceUnavailableError: try later"),
        raised("litellm.exceptions.BadGatewayError", "upstream"),
        raised("APIStatusError", "Error code: 402 - {}"),
        said("API Error: 500 oops", 0),
        exited(stdout='API Error: 529 {"type":"error","error":{"type":"overloaded_error"}}'),
        exited(stderr="ValueError: Quota exceeded for this model"),
        exited() | logged("editing", NO_CREDIT, *CHATTER),
        exited() | logged("Error: status 503 from the model", *FRAMES),
        exited() | logged("KeyError: 'a tool broke'", "fixed it", NO_CREDIT),
        TIMED_OUT | NO_TOKENS | logged("429 Too Many Requests", *CHATTER),
        TIMED_OUT | UNKNOWN_TOKENS | logged(*["429 Too Many Requests", "waiting"] * 9),
        TIMED_OUT | UNKNOWN_TOKENS | logged(RETRY_EVENT, {"type": "system"}),
    ],
    ("timeout", "agent"): [
        TIMED_OUT | logged(*["curl says: HTTP 429"] * 9),
        TIMED_OUT | logged(RETRY_EVENT, {"type": "assistant"}),
        TIMED_OUT | NO_TOKENS | logged("thinking"),
        TIMED_OUT | UNKNOWN_TOKENS | logged(*["$ curl -I :80", "HTTP/1.1 502 Bad Gateway"] * 9),
        TIMED_OUT | {"reward": None, "is_verified": True},
    ],
    ("budget_exhausted", "agent"): [
        exited() | logged({"type": "result", "subtype": "error_max_turns"})
    ],
    ("agent_crash", "agent"): [
        exited(stderr="KeyError: 'x'") | said(TASK, 9),
        exited() | logged("Error code: 429", *["went on"] * 9, "Segmentation fault"),
        exited() | logged(NO_CREDIT, *CHATTER, *CRASH, "KeyError: 'x'"),
        exited() | logged("HTTP/1.1 402 Payment Required", *CHATTER),
        exited(stdout="It now returns 429 Too Many Requests.", stderr="TypeError: no"),
        exited(stderr="KeyError: 503"),
        exited(stderr="XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory"),
        exited(stderr="HTTPError: 503 Service Unavailable for url: http://localhost:5000/health"),
        UNKNOWN_TOKENS | logged("thread 'main' panicked at src/main.rs:2:5:", "note: run with x"),
        exited(stderr="OSError: [Errno 122] Disk quota exceeded"),
        exited(stderr="docker.errors.APIError: what the task asked for"),
        exited(stderr='  File "a.py", line 9, in f\n    except RateLimitError:\nException: no'),
        exited() | logged({"type": "user", "content": "HTTP 503"}),
        {"events": [("agent.end", {"status": "error", "error": "KeyError: 'x'"})]},
        {"reward": None, "exception": ("KeyError", "'tool_calls'")},
        NO_TOKENS | logged(*CRASH, "ModuleNotFoundError: No module named 'yaml'"),
        UNKNOWN_TOKENS | logged("Error: Cannot find module 'x'", *FRAMES, "Node.js v20.1.0"),
        UNKNOWN_TOKENS | logged("bash: line 1: my-agent: command not found"),
        raised("BadRequestError", "it triggered the content management policy"),
        raised("ApiRateLimitError", "429", policy_override={"has_valid_reward": True}),
    ],
    ("agent_crash", "unknown"): [exited() | logged("Error: status 503", *CHATTER)],
    ("slow_solution", "agent"): [
        VERIFIER_TIMED_OUT | verified("Get:1 x", "collected 3 items", "", "test_outputs.py ."),
        VERIFIER_TIMED_OUT | verified("(stdin test) PASSED public_test_1"),
        VERIFIER_TIMED_OUT | verified("=== RUN   TestLarge"),
        VERIFIER_TIMED_OUT | verified("Setting up curl", "..F."),
    ],
    ("wrong_answer", "agent"): [
        said(f"Done. {TASK}", 30) | logged("rate limit exceeded"),
        said("Error handling now answers 429 Too Many Requests.", 30),
        logged("$ python app.py", *CRASH, "KeyError: 'left unfixed'"),
        logged("Error: 401 Unauthorized, as the task asks"),
        verified("W: Failed to fetch http://mirror.invalid", jobs.FAILED),
        verified("W: Failed to fetch http://mirror.invalid", "expected 42, got 41"),
        verified("test.sh: line 3: mytool: command not found"),
        verified("E   AssertionError: expected 200, got HTTP 503 Service Unavailable", jobs.FAILED),
        verified('  File "/app/retry.py", line 2, in f', "    x", "openai.RateLimitError: staged"),
        verified("Error code: 429 - {}; retrying", "the judge gave 0"),
        verified(TEST_SOURCE),
        {"stdout": ""},
    ],
    ("wrong_answer", "unknown"): [{"reward": {"reward": 0.0}}],
}
CASES = {
    f"{category}-{fault}-{number}": (category, fault, case)
    for (category, fault), cases in KINDS.items()
    for number, case in enumerate(cases)
}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("kinds"))
    job = jobs.Job(project.root / "kinds")
    for task, (_, _, case) in CASES.items():
        job.trial(task, **{"reward": 0.0} | case)
    project.cli("import", job.folder)
    return project


def test_each_failure_gets_its_category_and_counts_only_if_it_is_the_agent_s(imported):
    rows = {row["task"]: row for row in imported.sql("FROM failures")}
    found = {task: (row["category"], row["fault"]) for task, row in rows.items()}
    assert found == {task: case[:2] for task, case in CASES.items()}
    unknown = ("environment", "verifier", "configuration", "provider")
    assert {task: row["reward"] for task, row in rows.items()} == {
        task: None if category in unknown else 0 for task, (category, *_) in CASES.items()
    }


def test_a_runner_comes_to_the_same_category_as_the_tables(imported, tmp_path):
    [found] = discover(imported.root / "kinds").jobs.items()
    firsts = tuple(f"{category}-{fault}-0" for category, fault in KINDS)
    for trial in (one for one in read_job(*found).trials if one.spec.task in firsts):
        result, ending = trial.result, trial.result.ending
        (tmp_path / "trace").write_bytes(unpacked_lines(pack(result.entries())))
        facts = TryEnding(
            cause=ending.cause,
            exception_type=ending.exception_type,
            detail=ending.detail,
            evidence="reported",
            tokens=result.usage.n_total_tokens,
            submissions=0,
            has_rewards=bool(ending.rewards),
            counts_by_policy=False,
        )
        guess = "wrong_answer" if ending.cause == "completed" else ending.cause
        assert classify(facts, guess, tmp_path / "trace") == CASES[trial.spec.task][0]


def test_evidence_is_the_failure_and_a_doubt_is_told_first(imported):
    [task] = [name for name, case in CASES.items() if TEST_SOURCE in case[2].get("stdout", "")]
    evidence = {row["task"]: row["evidence"] for row in imported.sql("FROM failures")}
    assert [marker["text"] for marker in evidence[task]] == [
        "FAILED test_outputs.py::test_all - assert 0 == 1",
        "reward 0.0",
    ]
    assert "no verifier log" in evidence["wrong_answer-unknown-0"][0]["text"]
    told = imported.cli("failures").out
    assert "agent; unknown for 1" in told
    assert "regrade" not in told
