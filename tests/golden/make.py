"""Writes a lab, its bundles and its tables in today's format:  python -m tests.golden.make FOLDER

A format's files are made once, when it is new, and never again: later releases must open them.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from scoreledger.projections.tables.schema import TABLES
from tests.support import jobs
from tests.support.processes import leftovers, until
from tests.support.project import Project
from tests.support.sandboxes import Ground

AGENT = """
    submit(0.25, key="first")
    submit("raise", key="second")
    must("/usage", {"n_input_tokens": 100, "cost_usd": 0.5}, key="usage")
    (WORK / "notes").write_text("kept")
    snapshot()
    if os.environ.get("HOLD"):
        note("held")
        wait_for("never")
    submit(f"size {'private' if RESUMED else 'x'}")
    if "SCORELEDGER_STATE_DIR" in os.environ:
        (STATE / "memory").write_text("learnt")
"""
FINAL = """
    def grade(path):
        return {"reward": len(path.read_text()) / int(open("tests/seed.txt").read())}
"""
VERIFIER = """cd /logs/verifier
echo '{"reward": 1, "speed": 3}' > reward.json
echo '{"t": 1, "score": 0.2}' > submissions.jsonl"""


def stop_half_way(project, *command):
    held = len(project.notes())
    running = project.start(*command, HOLD="1")
    until(lambda: len(project.notes()) > held)
    running.kill()
    assert leftovers(project.root) == []


def fill(project):
    project.env["SCORELEDGER_AUTHOR"] = "Ana"
    project.task(final=FINAL, hidden=["tests/seed.txt"])
    project.write("numbers/tests/seed.txt", "16")
    project.agent(AGENT)
    agent = ("--local", "--command", "python3 agent.py")
    stop_half_way(project, "run", "numbers", *agent)
    project.cli("resume")
    [first] = project.column("SELECT episode_id FROM episodes")
    project.cli("fork", first, "--at", 0)
    project.cli("stream", "lessons", "numbers", "numbers", *agent)
    project.cli("run", "numbers", "--fake", "--tag", "kind=simulated")
    plain = Ground(project).plain_task("plain", VERIFIER)
    project.cli("run", plain, "--agent", "nop", "--env", "bubblewrap")
    published, key = project.cli("checkpoint").out, project.cli("key").out

    project.cli("key", "--rotate")
    project.cli("dispute", first, "--reason", "the seed is wrong")
    project.write("numbers/tests/seed.txt", "32")
    project.cli("regrade", first, "--task", "numbers", "--reason", "the right seed")
    project.cli("exclude", "lessons:1", "--reason", "a duplicate")
    project.cli("redact", first, "--submission", 1, "--reason", "personal data")
    job = jobs.Job(project.root / "night")
    idle = ("agent.end", {"status": "error", "error": jobs.IDLE_STREAM})
    job.trial("idle", 0.0, events=[*jobs.turns(3, output="long " * 100), idle])
    job.start("unfinished")
    project.cli("import", job.finish())
    project.cli("export", "--reveal", "--output", "lab.zip")
    project.cli("export", "lessons", "--output", "sweep.zip")
    stop_half_way(project, "run", "numbers", *agent, "--tag", "kind=unfinished")
    project.cli("cancel")
    return key + published


def main(folder):
    folder.mkdir()
    project = Project(Path(tempfile.gettempdir(), "golden"))
    (folder / "published.txt").write_text(fill(project))
    stored = [table for table in TABLES if table not in ("events", "failures", "clues")]
    tables = {table: project.rows("sql", f"FROM {table}") for table in stored}
    (folder / "tables.json").write_text(json.dumps(tables, separators=(",", ":")) + "\n")
    with tarfile.open(folder / "lab.tar.gz", "w:gz") as archive:
        for name in ("store", "judge.key", "judge.pub", "checkpoint"):
            archive.add(project.lab / name, f"lab/{name}")
    for name in ("lab.zip", "sweep.zip"):
        shutil.copy(project.root / name, folder)
    shutil.rmtree(project.root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
