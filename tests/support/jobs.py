"""Synthetic Harbor jobs and tide stores. No agent ran: every file here is made up."""

import json
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

START = 1_780_000_000
PHASES = ("environment_setup", "agent_setup", "agent_execution", "verifier")
PHASE_SEC = 60

PASSED = "collected 2 items\n\nPASSED test_outputs.py::test_a\n===== 2 passed in 0.31s =====\n"
FAILED = "collected 2 items\n\nFAILED test_outputs.py::test_a\n== 1 failed, 1 passed in 0.40s ==\n"
DEAD_MIRROR = (
    "Err:1 http://mirror.invalid/debian bookworm InRelease\n"
    "  Could not resolve 'mirror.invalid'\n"
    "E: Unable to locate package curl\n"
    "/tests/test.sh: line 8: curl: command not found\n"
    "/tests/test.sh: line 19: uvx: command not found\n"
)
IDLE_STREAM = "LLM stream produced no chunk for 120 seconds"
TIMEOUT = ("AgentTimeoutError", "Agent execution timed out after 900.0 seconds")


def write(path, content):
    """Text and bytes as they are, anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=2)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def exception_info(kind, message, at=START):
    return {
        "exception_type": kind,
        "exception_message": message,
        "exception_traceback": f"{kind}: {message}\n",
        "occurred_at": iso(at),
    }


def runtime_lines(events):
    """An agent-runtime.jsonl, from pairs of a type and its data."""
    lines, iteration = [{"record_type": "harness", "name": "synthetic", "max_steps": 50}], 0
    for number, (kind, data) in enumerate(events):
        iteration += kind == "llm.start"
        head = {"run_id": "run", "event_id": f"e{number}", "event_type": kind}
        lines.append(head | {"timestamp": START + number, "iteration": iteration, "data": data})
    return "".join(json.dumps(line) + "\n" for line in lines)


def turns(count, instruction="Do the task.", output="ok"):
    """The start of a run, in which each `llm.end` repeats the whole conversation."""
    messages = [{"role": "user", "content": instruction}]
    yield "agent.start", {"task": instruction}
    for turn in range(count):
        messages.append({"role": "assistant", "content": f"step {turn}"})
        yield "llm.start", {}
        yield "llm.chunk", {"text": f"step {turn}"}
        yield "llm.end", {"messages": list(messages)}
        yield "tool.start", {"name": "bash", "arguments": {"command": f"make step{turn}"}}
        yield "tool.end", {"name": "bash", "output": output}
        messages.append({"role": "tool", "content": f"{turn}: {output}"})


class Job:
    """Its ids follow from `seed`, by default the folder's name."""

    def __init__(self, folder, *, seed=None, has_ids=True, agent="synthetic", model="lab/model-1"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._seed, self._has_ids = seed or self.folder.name, has_ids
        self._agent, self._model = agent, model
        self._trials = 0

    def _id(self, name):
        made_up = uuid.uuid5(uuid.NAMESPACE_URL, f"{self._seed}/{name}")
        return str(made_up) if self._has_ids else None

    def start(self, task, attempt=0, **agent):
        """A trial that has only its config.json yet."""
        name = f"{task}__{sha256(f'{task}{attempt}'.encode()).hexdigest()[:7]}"
        config = {
            "task": {"path": f"tasks/{task}"},
            "trial_name": name,
            "agent": {"name": self._agent, "model_name": self._model} | agent,
            "environment": {"type": "docker"},
            "job_id": self._id(""),
        }
        self._trials += not (self.folder / name).exists()
        return write(self.folder / name / "config.json", config).parent

    def trial(
        self,
        task,
        reward=None,
        *,
        attempt=0,
        exception=None,
        raised_in="agent_execution",
        is_verified=None,
        events=None,
        stdout=None,
        files=None,
        agent=None,
        **fields,
    ):
        """`reward` may be a dict of rewards, and `exception` is a type and a message. `files` are
        by their paths in the trial's folder, and `fields` replace those of its result."""
        folder = self.start(task, attempt, **agent or {})
        if is_verified is None:
            is_verified = reward is not None or not exception
        reached = PHASES if is_verified else PHASES[: PHASES.index(raised_in) + 1]
        began = START + 1000 * attempt
        ends = {phase: began + PHASE_SEC * (number + 1) for number, phase in enumerate(reached)}
        rewards = reward if isinstance(reward, dict | None) else {"reward": reward}
        provider, _, model = self._model.rpartition("/")
        usage = {"n_input_tokens": 1000, "n_output_tokens": 100, "cost_usd": 0.25}
        result = {
            "id": self._id(folder.name),
            "task_name": task,
            "trial_name": folder.name,
            "task_checksum": sha256(f"content of {task}".encode()).hexdigest(),
            "config": json.loads((folder / "config.json").read_text()),
            "agent_info": {
                "name": self._agent,
                "version": "1.0",
                "model_info": {"name": model, "provider": provider or None},
            },
            "agent_result": usage if "agent_execution" in reached else None,
            "verifier_result": rewards and {"rewards": rewards},
            "exception_info": exception and exception_info(*exception, ends[raised_in] - 0.5),
            "started_at": iso(began),
            "finished_at": iso(max(ends.values())),
            **dict.fromkeys(PHASES),
        }
        for phase, end in ends.items():
            result[phase] = {"started_at": iso(end - PHASE_SEC), "finished_at": iso(end)}
        write(folder / "result.json", result | fields)
        if stdout is None and isinstance(reward, int | float):
            stdout = PASSED if reward >= 1 else FAILED
        if stdout is not None:
            write(folder / "verifier" / "test-stdout.txt", stdout)
        if events is not None:
            write(folder / "agent" / "agent-runtime.jsonl", runtime_lines(events))
        for name, content in (files or {}).items():
            write(folder / name, content)
        return folder

    def finish(self, planned=None):
        """Writes the job's own files."""
        summary = {"id": self._id(""), "n_total_trials": planned or self._trials, "stats": {}}
        write(self.folder / "result.json", summary)
        write(self.folder / "config.json", {"job_name": "synthetic", "agents": []})
        return self.folder


def post_mortem_job(folder):
    """89 synthetic trials in the shape of a published post-mortem, whose traces are not public.

    A task's name says what became of it: 43 `pass`, 1 `late-pass`, 11 `idle`, 10 `timeout`,
    15 `out-of-steps`, 7 `false-pass` and 2 `dead-mirror`. Every third has decoys.
    """

    def unsubmitted(reason):
        data = {"missing": ["submit_result"], "reasons": {"submit_result": reason}}
        return "verification.failed", data

    success = ("agent.end", {"status": "success"})
    checked = [("verification.passed", {}), success]
    kinds = {
        "pass": (43, 1.0, checked, {}),
        "late-pass": (1, 1.0, [("llm.start", {})], {"exception": TIMEOUT}),
        "idle": (11, 0.0, [("agent.end", {"status": "error", "error": IDLE_STREAM})], {}),
        "timeout": (10, 0.0, [("llm.start", {})], {"exception": TIMEOUT}),
        "out-of-steps": (15, 0.0, [unsubmitted("step budget exhausted (50)"), success], {}),
        "false-pass": (7, 0.0, checked, {}),
        "dead-mirror": (2, 0.0, checked, {"stdout": DEAD_MIRROR}),
    }
    # Words of failure where no failure is, and the same `missing` for another reason.
    decoys = [
        *turns(
            3,
            "Add rate limiting: answer 429 Too Many Requests once the budget exhausted flag is on.",
            f"old.log: {IDLE_STREAM}\nold.log: uvx: command not found\nHTTP 503 rate limit",
        ),
        unsubmitted("the agent stopped without calling it"),
        ("verification.rerun", {"command": "make test"}),
    ]
    job = Job(folder)
    for kind, (count, reward, ending, more) in kinds.items():
        for number in range(count):
            opening = turns(3) if number % 3 else decoys
            job.trial(f"{kind}-{number}", reward, events=[*opening, *ending], **more)
    return job.finish()


def tide_rows(key, task="tasks/pack", reward=1.0, *, scores=(), uri="local:///w", at=START, **tags):
    """An episode's trace rows and then its own, which is left out if `at` is None."""
    for number, score in enumerate(scores):
        point = json.dumps(tags | {"t": number + 0.5})
        yield f"{key}#t{number}", "trace", task, point, json.dumps({"score": score}), uri, START
    if at is not None:
        rewards = reward if isinstance(reward, dict) else {"reward": reward}
        yield key, "episode", task, json.dumps(tags), json.dumps(rewards), uri, at


def tide_store(folder, *episodes):
    """Makes or extends a store, with what `tide_rows` gives."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path := Path(folder, "results.sqlite"))) as store, store:
        columns = "key TEXT PRIMARY KEY, kind, task, tags, rewards, uri, created_at REAL"
        store.execute(f"CREATE TABLE IF NOT EXISTS results ({columns})")
        for rows in episodes:
            store.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    return path


def trajectory(turns, instruction="Do the task."):
    """An ATIF file's content. Each turn is a command and its output, and comes a second later."""
    steps = [{"source": "user", "message": instruction}]
    for number, (command, output) in enumerate(turns):
        call = {"function_name": "bash", "arguments": {"command": command}}
        steps.append(
            {
                "source": "agent",
                "model_name": "model-1",
                "message": f"Now for part {number}.",
                "tool_calls": [call | {"tool_call_id": f"c{number}"}],
                "observation": {"results": [{"source_call_id": f"c{number}", "content": output}]},
                "metrics": {
                    "prompt_tokens": 1000 + number,
                    "completion_tokens": 20,
                    "cost_usd": 0.25,
                },
            }
        )
    numbered = [
        one | {"step_id": n + 1, "timestamp": iso(START + n)} for n, one in enumerate(steps)
    ]
    agent = {"name": "synthetic", "version": "1.0"}
    return {"schema_version": "ATIF-v1.6", "session_id": "s", "agent": agent, "steps": numbered}
