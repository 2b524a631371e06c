"""The tools, the finish check and the cuts, in one episode under plain Harbor."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harbor.models.trajectories import Trajectory

from scoreledger import HarborExecutor, InputError
from scoreledger.runner.agents.steady import tools
from scoreledger.runner.agents.steady.tools import cannot_fail, is_coding
from tests.support.chat import Refuses, Says, call, calls, last_said, run, streaming_model
from tests.support.sandboxes import Ground, needs_bubblewrap

ODD = "a 'b' $(c) é"
# Each reply, and what the next request must end with.
SCRIPT = [
    (Says("Let me think."), "You called no tool"),
    (call("write_file", path=f"d/{ODD}", content=f"{ODD}\ntwo\nthree\n"), "Wrote d/"),
    (call("read_file", path=f"d/{ODD}", lines=2), f"{ODD}\ntwo\n\n[lines 1 to 2 of 3]"),
    (call("read_file", path="d"), "is not a file"),
    (call("run_code", code="import sys; print('out'); sys.exit(3)"), "out\n[exit code 3]"),
    (run("sleep 600 & echo started"), "started\n[exit code 0]"),
    (run("echo so far; sleep 600", timeout_sec=1), "so far\n[killed after 1 seconds"),
    (run("seq 100000"), "bytes cut; all of it is in /tmp/"),
    (run("#" * 200_000 + "\necho long"), "long\n[exit code 0]"),
    (calls(("run_command", '{"command": "ls')), "not a valid JSON object"),
    (calls(("run_command", '{"command": "echo \\ud83d"}')), "\ufffd\n[exit code 0]"),
    (call("submit", path="x"), "There is no tool submit"),
    (call("run_command", cmd="ls"), "unknown field `cmd`"),
    (calls(("run_command", {"command": "echo 42 > a"}), ("read_file", {"path": "a"})), "42"),
    (call("finish", outputs=["a", "d", "gone"]), "they are not files: d, gone"),
    (run("echo 'print(1)' > tool.py"), "[exit code 0]"),
    (call("finish", outputs=["a"]), "Give a verification_command"),
    (call("finish", verification_command="echo done"), "Give a verification_command"),
    (call("finish", verification_command="grep 43 a | tail"), "exited with 1"),
    (call("finish", verification_command="grep 42 a"), None),
]
CONTEXT_CHARS = 9000


@needs_bubblewrap
@pytest.mark.thorough
def test_under_plain_harbor_with_a_model_whose_context_is_smaller_than_it_is_known_to_be(project):
    answered = []

    def reply_to(request):
        if len(json.dumps(request["messages"])) > CONTEXT_CHARS:
            return Refuses(400, "This model's maximum context length is 3000 tokens")
        answered.append(request)
        return SCRIPT[len(answered) - 1][0]

    Ground(project).plain_task("plain", "grep -c 42 /app/a > /logs/verifier/reward.txt")
    with streaming_model(reply_to) as (url, _):
        command = [Path(sys.executable).with_name("harbor"), "run", "--quiet", "--path", "plain"]
        command += ["--agent", "scoreledger:SteadyAgent", "--model", "openai/scripted"]
        command += ["--env", "scoreledger:BubblewrapEnvironment", "--base-url", url]
        command += ["--ak", "reminders=[]", "--ak", "max_output_chars=2000"]
        subprocess.run(command, cwd=project.root, env=project.env, check=True, capture_output=True)
    [trial] = project.root.glob("jobs/*/plain*")
    result = json.loads((trial / "result.json").read_text())
    assert result["exception_info"] is None
    for (_, expected), request in zip(SCRIPT, answered[1:], strict=False):
        assert expected in last_said(request)
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    assert result["agent_result"]["n_input_tokens"] == 1000 * len(SCRIPT)

    _, instruction, summary, reply, *_ = answered[-1]["messages"]
    assert (instruction["content"], reply["role"]) == ("Do plain.", "assistant")
    assert "Earlier steps were dropped" in summary["content"]
    trajectory = Trajectory.model_validate_json((trial / "agent" / "trajectory.json").read_text())
    assert sum(step.source == "agent" for step in trajectory.steps) == len(SCRIPT)
    assert "verification.passed" in (trial / "agent" / "agent-runtime.jsonl").read_text()


@pytest.mark.parametrize(
    ("command", "codes"),
    [
        ("cat > src/main.rs <<'EOF'", True),
        ("sed -E -i 's/a/b/' notes", True),
        ("git apply fix.diff", True),
        ("cd app && npm run test", True),
        ("python -m pytest -q", True),
        ("open('solver.py', 'w').write(text)", True),
        ("open('solver.py').read()", False),
        ("cat main.py > notes.txt", False),
        ("python solve.py > answer.json", False),
        ("sort data > out.csv", False),
    ],
)
def test_edits_of_source_and_runs_of_tests_are_coding(command, codes):
    assert is_coding(tools.RunCommand(command)) == codes


def test_a_command_that_cannot_fail_is_no_check():
    idle = ["", " \n", "true", ": ; exit 0", "# later", "cd /app && echo ok", "pytest || true"]
    idle += ["python3 t.py; echo done", "make\necho $?\n", "diff a b && echo same || echo not"]
    assert all(map(cannot_fail, idle))
    real = ["pytest", "echo 1 | grep 2", "cd a && make", "ls out", "pytest && echo ok;"]
    real += ["set -e; make; echo ok", "make || exit 1", "python3 -c 'import a; a.check()'"]
    assert not any(map(cannot_fail, real))


def test_settings_are_typed_and_a_default_is_the_same_as_its_value(project):
    def described(**settings):
        return HarborExecutor("bubblewrap").describe({"name": "steady", **settings}, project.root)

    assert described().record.config["kwargs"]["max_steps"] == 80
    assert described().digest == described(max_steps="80", idle_timeout_sec=300).digest
    assert described().digest != described(finish_gate=False).digest
    with pytest.raises(InputError, match="did you mean 'max_steps'"):
        described(max_step=3)
    with pytest.raises(InputError, match=r"reminders\.0: Input should be less than 1"):
        described(reminders=[25])
    with pytest.raises(InputError, match=r"model_info.*max_input_tokens"):
        described(model_info={"input_cost": 1})
    assert described(reasoning_effort="high").record.config["kwargs"]["reasoning_effort"] == "high"
    with pytest.raises(InputError, match=r"reasoning_effort: Input should be .*'high'"):
        described(reasoning_effort="hihg")
    with pytest.raises(InputError, match="must begin with http"):
        described(base_url="localhost:8000")
