"""What an audit recomputes, and what it says where it cannot."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.bundles import Forgery, by_the_example
from tests.support.project import REPOSITORY
from tests.support.sandboxes import Ground, needs_bubblewrap

NOISY = "return {'reward': 1 + int.from_bytes(os.urandom(4)) / 2**40}"
ON_SEEDS = """
    def grade(path):
        seed = open("tests/seeds.txt").read()
        return {"reward": float(path.read_text()) * len(seed), "reason": f"by the seed {seed}"}
"""


def results(project, *arguments, code=0):
    """Each episode's, in order."""
    found = {}
    for row in project.rows("audit", *arguments, code=code):
        found.setdefault(row["episode_id"], []).append(row["result"])
    return list(found.values())


@needs_bubblewrap
def test_a_scorer_is_exact_unless_its_task_says_otherwise(project):
    tasks = [
        project.task("exact"),
        project.task("near", audit_tolerance=0.01),
        project.task("unrepeatable", recomputable=False),
    ]
    project.cli("run", *tasks, *project.local(f"submit({NOISY!r})"))
    project.cli("run", "exact", "--fake")
    assert results(project, code=1) == [
        *([result] * 2 for result in ("mismatch", "matches", "not recomputed")),
        ["simulated"],
    ]


@needs_bubblewrap
def test_hidden_data_is_committed_withheld_and_then_revealed(project):
    project.task(final=ON_SEEDS, hidden=["tests/seeds.txt"])
    project.write("numbers/tests/seeds.txt", "7654321")
    agent = project.start_puppet("run", "numbers")
    agent.submit(2)
    assert "is not sealed" in project.error("export", "--reveal", "--output", "early.zip")
    agent.finish()
    assert "cannot write" in project.error("export", "--reveal", "--output", "nowhere/x.zip")
    assert not project.events("reveal")
    assert "withheld" in project.cli("export", "--output", "x.zip").err
    assert not [
        data for data in Forgery(project.root / "x.zip").members.values() if b"7654321" in data
    ]
    assert project.rows("sql", "SELECT reason FROM episodes", "--lab", "x.zip") == [
        {"reason": "[withheld]"}
    ]
    assert results(project, "x.zip", code=3) == [["matches", "not recomputed"]]
    assert re.search("open digest [0-9a-f]{16};", project.cli("audit", "x.zip", code=3).out)
    assert by_the_example(project.root / "x.zip", project.cli("key").out.strip())

    project.cli("export", "--reveal", "--output", "x.zip")
    assert results(project, "x.zip") == [["matches", "matches"]]
    forgery = Forgery(project.root / "x.zip")
    forgery.members[forgery.blob_with("7654321")] += b"0"
    said = project.error("audit", forgery.save(project.root / "x.zip"), code=1)
    assert "it is tests/seeds.txt in the hidden_tree" in said

    project.cli("run", "numbers", *project.local("submit(3)"))
    late = project.column("SELECT episode_id FROM episodes")[1][:8]
    assert f" {late} ran after the task's hidden data had been" in project.cli("verify").out


@needs_bubblewrap
def test_a_bundle_s_code_runs_only_in_a_sandbox_unless_that_is_waived(project):
    mark = project.root / "mark"
    project.task()
    scorer = project.root / "numbers/tests/score.py"
    scorer.write_text(f"import os; os.system('/bin/touch {mark}')\n{scorer.read_text()}")
    project.cli("run", "numbers", *project.local("submit(1)"))
    project.cli("export", "--output", "x.zip")
    mark.unlink()
    bare = {"PATH": "", "DOCKER_HOST": f"unix://{project.root}/none"}
    project.cli("verify", "x.zip", **bare)
    assert "--unsafe-no-sandbox" in project.cli("audit", "x.zip", code=2, **bare).err
    project.cli("audit", "x.zip")
    assert not mark.exists()
    project.cli("audit", "x.zip", "--unsafe-no-sandbox", **bare)
    assert mark.exists()


SEPARATE = """artifacts = ["/app/answer"]
[verifier]
environment_mode = "separate"
[verifier.env]
SHIFT = "${SHIFT:-}"
"""


@needs_bubblewrap
def test_a_separate_verifier_is_audited_and_regraded_by_harbor(project):
    ground = Ground(project)
    test = 'echo "$(cat /app/answer)$SHIFT" > /logs/verifier/reward.txt'
    tasks = [ground.plain_task("apart", test, SEPARATE), ground.plain_task("shared", test)]
    project.cli("run", *tasks, *ground.flags('(WORK / "answer").write_text("0.5")'))
    project.cli("export", "--output", "x.zip")
    project.env["SHIFT"] = "9"
    assert results(project, code=1) == [["mismatch"], ["reported"]]
    found = results(project, "x.zip", code=3)
    assert found == [["matches"], ["reported"]], "it sees no variable of ours"

    ground.plain_task("apart", "echo 1 > /logs/verifier/reward.txt", SEPARATE)
    project.cli("regrade", "--task", "apart", "--reason", "mended")
    episode = ground.episodes("task")["apart"]
    assert (episode["reward"], episode["original_reward"], episode["failure_category"]) == (
        1,
        0.5,
        None,
    )


@pytest.mark.thorough
@needs_bubblewrap
def test_the_worked_dispute_goes_as_its_page_says(project):
    page = (REPOSITORY / "docs" / "guide" / "auditing.md").read_text()
    section = page.partition("### A worked dispute")[2].partition("\n## ")[0]
    env = project.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    done = subprocess.run(
        ["sh", "-ec", script], cwd=project.root, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"reward \(submission 0\) +3\.5 +3\.5 +matches", done.stdout)
    assert re.search(r"disputed by A\. Reader on .*: a circle lies outside", done.stdout)
    assert done.stdout.split()[-6:] == ["1", "of", "1", "0", "1", "3.5"]
