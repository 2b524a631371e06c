import pytest

from scoreledger import InputError
from scoreledger.runner.tasks.task import load_task


def test_a_task_in_tide_s_convention_runs_and_the_agent_sees_only_its_public_files(project):
    project.write("t/task.toml", "[agent]\ntimeout_sec = 90")
    project.write("t/instruction.md", "Guess.")
    project.write("t/environment/Dockerfile", "FROM python\nCOPY train.json \\\n  /app/")
    project.write("t/environment/judge_config.json", '{"max_submissions": 1.0}')
    project.write("t/environment/train.json", "1")
    project.write("t/environment/heldout.json", "0.5")
    for script, data in (("score", "train"), ("final", "heldout")):
        project.write(
            f"t/environment/{script}.py",
            f"""
            from pathlib import Path
            def grade(path):
                factor = float((Path(__file__).parent / "{data}.json").read_text())
                return {{"reward": factor * float(path.read_text())}}
            """,
        )
    with project.puppet("t") as agent:
        assert agent.submit(8) == {"n": 0, "score": 8, "reason": "", "best": 8, "remaining": 0}
        assert (agent.env["BUDGET_SEC"], agent.env["TIDE_MAX_SUBMISSIONS"]) == ("90", "1")
        given = {path.name for path in agent.work.parent.rglob("*.*")}
        assert given == {"instruction.md", "train.json"}
    assert project.episode()["reward"] == 4
    visibility = load_task(project.root / "t").visibility
    hidden = {path for path in visibility if visibility[path] == "hidden"}
    assert hidden == {"environment/final.py", "environment/heldout.json"}


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("task.toml", "[metadata.scoreledger]\nmax_submission = 1", "line 2.*'max_submissions'"),
        ("task.toml", "[agent]\ntimeout_sec = '1h'", "line 2: agent.timeout_sec: expected a num"),
        ("task.toml", "[metadata.scoreledger]\nhidden = ['tests/x']", "matches no file"),
        ("task.toml", "[metadata.scorledger]", r"line 1.*did you mean \[metadata.scoreledger"),
        ("tests/score.py", "def grade(path)\n", r"score.py, line 1"),
        ("tests/score.py", "def score(path): ...", r"must define grade\(path\)"),
    ],
)
def test_a_mistake_in_a_task_is_found_before_an_agent_is_paid_for(project, path, text, message):
    project.write(f"{project.task()}/{path}", text)
    with pytest.raises(InputError, match=message):
        load_task(project.root / "numbers")


def test_a_task_toml_from_windows_reads_like_a_clean_one(project):
    clean = load_task(project.root / project.task(max_submissions=3))
    text = "[Metadata.Scoreledger]\r\n\r\nMax_Submissions = 3\r\n"
    (clean.folder / "task.toml").write_text(text, "utf-8-sig")
    assert load_task(clean.folder).rules == clean.rules
