"""The score card and the HTML report."""

import re
import shlex
from hashlib import sha256

from tests.support.golden import unpack_lab
from tests.support.sandboxes import needs_bubblewrap

FINAL = """
    def grade(path):
        return {"reward": 7, "reason": "by the seed " + open("tests/seed.txt").read()}
"""
AGENT = """
    submit("return {'reward': 0.5} # ```\\n# <b>|")
    submit("return {'reward': 0.25} # leaked-token")
    if os.environ["SCORELEDGER_ATTEMPT"] == "1":
        wait_for("never")
"""


@needs_bubblewrap
def test_a_score_card_carries_the_claim_and_a_command_that_audits_it(project):
    agent = (*project.local(AGENT), "--model", "lab/model-2026-01-02")
    project.cli("run", project.task(), *agent, "-n", 2, "--budget", "4s", "--max-evals", 5)
    card = project.cli("report", "--format", "markdown").out
    for episode in project.sql("FROM episodes"):
        [line] = [
            one for one in card.splitlines() if one.startswith(f"| {episode['episode_id'][:6]}")
        ]
        assert ("0.5 (timed out)" in line) == (episode["attempt"] == 1)
        assert episode["task_digest"] in card
    best = "return {'reward': 0.5} # ```\n# <b>|"
    for fact in (
        "lab/model-2026-01-02",
        "5 evals",
        "| Isolation | none |",
        f"````text\n{best}\n````",
    ):
        assert fact in card
    for content in (best.encode(), (project.root / "agent.py").read_bytes()):
        assert sha256(content).hexdigest() in card

    checkpoint, export, audit = re.findall("(?s)```[a-z]+\n(.*?)```", card.split("## Proof")[1])
    project.write("checkpoint.txt", checkpoint)
    project.cli(*shlex.split(export)[1:])
    assert [row["result"] for row in project.rows(*shlex.split(audit)[1:])] == ["matches"] * 6


def test_what_is_published_leaves_out_hidden_and_redacted_text(project):
    project.task(final=FINAL, hidden=["tests/seed.txt"])
    project.write("numbers/tests/seed.txt", "7654321")
    with project.puppet("numbers") as agent:
        agent.submit("size leaked-token")
    assert project.episode()["reason"] == "by the seed 7654321"
    project.cli("export", "--to", "csv", "--output", "tables")
    tables = "".join(path.read_text() for path in (project.root / "tables").iterdir())
    assert "[withheld]" in tables and "7654321" not in tables
    for is_redacted in (False, True):
        for form in ("html", "markdown"):
            published = project.cli("report", "--format", form).out
            assert "7654321" not in published
            assert ("leaked-token" in published) != is_redacted
        if not is_redacted:
            project.cli("redact", "--containing", "leaked-token", "--reason", "a secret")


def test_a_report_is_one_file_whose_links_all_lead_into_itself(project):
    unpack_lab(project)
    page = project.cli("report", "--format", "html").out
    assert not project.cli("report", "--format", "html", "--output", "report.html").out
    assert (project.root / "report.html").read_text() == page
    targets = set(re.findall(' id="([^"]+)"', page))
    links = set(re.findall(' (?:href|src)="(?!data:)([^"]*)"', page))
    assert {"#streams", "#failures", "#proof"} <= links <= {f"#{one}" for one in targets}
    for episode_id in project.column("SELECT episode_id FROM episodes"):
        assert f"episode-{episode_id}" in targets

    project.cli("export", "--output", "scores.zip")
    for output, said in {
        "scores.zip": "perhaps a bundle",
        "no/x": "no folder",
        ".": "a folder",
    }.items():
        assert said in project.error("report", "--output", output)
    assert "no sweep" in project.error("report", "--sweep", "none", "--output", "report.html")
    assert (project.root / "report.html").read_text() == page
