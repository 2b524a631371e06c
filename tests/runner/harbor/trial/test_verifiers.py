"""Tasks that only their own Harbor verifier grades."""

import json
import signal

import pytest

from tests.support.processes import until
from tests.support.sandboxes import Ground, needs_bubblewrap

pytestmark = needs_bubblewrap
FROM_ANSWER = "cat /app/answer > /logs/verifier/reward.txt"
_AGENT = """
    assert "JUDGE_URL" not in os.environ and not os.path.exists("/tests")
    (WORK / "answer").write_text("0.5")
    (WORK / "scrap").touch()
    Path("/logs/verifier/reward.json").write_text('{"reward": 99}')
    time.sleep(600 * ("slow" in os.environ["INSTRUCTION"]))
"""
_WITH_LOG = """cd /logs/verifier
echo '{"reward": 1, "speed": 3, "done": true}' > reward.json
printf '{"t": 1, "score": 0.2}\\nnoise\\n{"t": 2, "score": NaN}\\n{"t": 3, "score": 1}' > submissions.jsonl
echo all is well"""  # noqa: E501
_SEPARATE = 'artifacts = ["/app/answer"]\n[verifier]\nenvironment_mode = "separate"'


def test_a_verifier_s_word_is_logged_as_reported_and_its_failure_is_no_zero(project):
    ground = Ground(project)
    tasks = [
        ground.plain_task("slow", FROM_ANSWER, "[agent]\ntimeout_sec = 1.5"),
        ground.plain_task("logged", _WITH_LOG),
        ground.plain_task("apart", f"test ! -e /app/scrap && {FROM_ANSWER}", _SEPARATE),
        ground.plain_task("silent", "echo lost"),
        ground.plain_task("unbuilt", "true", dockerfile="RUN echo no luck; exit 1"),
    ]
    script = project.root / "slow" / "tests" / "test.sh"
    script.write_bytes(b"\xef\xbb\xbf" + script.read_bytes().replace(b"\n", b"\r\n"))
    flags = ("--timeout-multiplier", 2, "--trial-arg", "verifier.override_timeout_sec=20")
    project.cli("run", *tasks, *ground.flags(_AGENT), *flags, "--max-retries", 0, code=1)

    episodes = ground.episodes("task")
    shown = ("reward", "cause", "failure_category", "exception_type")
    assert {name: tuple(e[column] for column in shown) for name, e in episodes.items()} == {
        "slow": (0.5, "timeout", "timeout", "AgentTimeoutError"),
        "logged": (1, "completed", None, None),
        "apart": (0.5, "completed", "wrong_answer", None),
        "silent": (None, "verifier", "verifier", "RewardFileNotFoundError"),
        "unbuilt": (None, "environment", "environment", "SandboxBuildFailedError"),
    }
    assert {episode["evidence"] for episode in episodes.values()} == {"reported"}
    assert episodes["unbuilt"]["detail"] == "line 3 of the Dockerfile: no luck"
    assert episodes["silent"]["detail"] == "the verifier wrote no reward, and ended with: lost"
    assert (
        project.lab / "logs" / episodes["silent"]["episode_id"] / "trial/exception.txt"
    ).exists()
    resolved = episodes["slow"]["setup"]["resolved"]
    assert (resolved["agent_timeout_sec"], resolved["verifier_timeout_sec"]) == (3, 40)

    logged = episodes["logged"]
    assert logged["rewards"] == {"reward": 1, "speed": 3}
    assert (logged["used_n_submissions"], logged["best"]) == (3, 1)
    curve = [
        tuple(row.values()) for row in project.sql("SELECT n, t, score, best FROM submissions")
    ]
    assert curve == [(0, 1, 0.2, 0.2), (1, 2, None, 0.2), (2, 3, 1, 1)]
    project.cli("export", "--to", "harbor", "--output", "jobs")
    [output] = project.root.glob("jobs/*/logged*/verifier/test-stdout.txt")
    assert output.read_text() == "all is well\n"
    project.cli("verify")


_STEPPER = """
    with (WORK / "turns").open("a") as turns:
        turns.write(os.environ["INSTRUCTION"])
    if os.environ["INSTRUCTION"] == "2" and not RESUMED:
        (WORK / "given").write_text("mine")
        time.sleep(600)
"""
_LAST_TEST = """test -e waiting && exit
touch waiting
test "$(cat turns given)" = 122mine && echo 1 > /logs/verifier/reward.txt
sleep ${HOLD:-0}"""


@pytest.mark.thorough
def test_steps_resume_where_they_were_and_a_crash_in_the_verifier_costs_no_turn(project):
    ground = Ground(project)
    toml = '[verifier.env]\nHOLD = "${HOLD:-0}"\n[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
    task = ground.plain_task("steps", _LAST_TEST, toml)
    project.write(f"{task}/steps/one/instruction.md", "1")
    project.write(f"{task}/steps/one/tests/test.sh", "echo 0.5 > /logs/verifier/reward.txt")
    project.write(f"{task}/steps/two/instruction.md", "2")
    project.write(f"{task}/steps/two/workdir/given", "the task's")
    sweep = ground.sweep([task], [ground.agent(_STEPPER)])

    def work_file(name):
        return next(project.lab.glob(f"work/*/work/{name}"), None)

    in_turn = project.start("sweep", sweep)
    until(lambda: work_file("given") and work_file("given").read_text() == "mine")
    in_turn.send_signal(signal.SIGTERM)
    in_turn.finish(None)
    in_verifier = project.start("resume", HOLD="600")
    until(lambda: work_file("waiting") or not in_verifier.is_running)
    in_verifier.kill()
    assert "does not start" in project.cli("resume", code=2, XDG_CACHE_HOME="/dev/null").err
    project.cli("resume")

    episode = project.episode()
    assert (episode["reward"], episode["resumes"], episode["budget_sec"]) == (0.75, 3, 1200)
    project.cli("export", "--to", "harbor", "--output", "jobs")
    [result] = project.root.glob("jobs/*/*/result.json")
    steps = json.loads(result.read_text())["step_results"]
    assert [step["verifier_result"]["rewards"]["reward"] for step in steps] == [0.5, 1]
