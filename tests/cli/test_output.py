import csv
import io
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

from scoreledger.cli.options import Format
from scoreledger.cli.render.output import show
from scoreledger.projections.query_result import Rows

HOSTILE = "=cmd|'\x1b[2J<b>\n"
ROWS = Rows(["text", "number"], [[HOSTILE, -1.5], [None, float("nan")]])


def printed(capfd, output):
    show(ROWS, output)
    text = capfd.readouterr().out
    assert "\x1b" not in text
    return text


def test_text_stays_text_in_every_format(capfd):
    assert json.loads(printed(capfd, Format.JSON)) == [
        {"text": HOSTILE, "number": -1.5},
        {"text": None, "number": None},
    ]
    cells = list(csv.reader(io.StringIO(printed(capfd, Format.CSV))))[1]
    assert cells == ["'=cmd|'\\x1b[2J<b>\n", "-1.5"]
    assert "cmd\\|'" in (markdown := printed(capfd, Format.MARKDOWN))
    assert "<b>" not in markdown
    assert len(printed(capfd, Format.TABLE).splitlines()) == 3


def test_piped_progress_is_plain_lines_and_an_agent_cannot_drive_the_terminal(project):
    agent = project.local("submit(1); raise SystemExit('\\x1b[2Jgone')")
    result = project.cli("run", project.task(), *agent, "--format", "json")
    assert (result.rows[0]["mean"], result.rows[0]["crashed"]) == (1, 1)
    news = [line.partition(": ")[2] for line in result.err.splitlines()]
    assert [line.split()[0] for line in news] == ["started", "best", "the", "reward"]
    assert "\\x1b[2Jgone" in result.err
    assert "\x1b" not in result.err + project.cli("log").out


def test_a_terminal_gets_a_live_row_with_a_sparkline_for_each_episode(project):
    ours, theirs = pty.openpty()
    agent = project.local("submit(0.5); submit(0.625); wait_for('seen')")
    command = [sys.executable, "-m", "scoreledger", "run", project.task(), *agent]
    env = project.env | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    screen = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=project.root, env=env) as run:
        os.close(theirs)
        with suppress(OSError):  # how a terminal says that its last writer has gone
            while chunk := os.read(ours, 4096):
                screen += chunk
                if re.search("best 0.625.*█", screen.decode(errors="ignore")):
                    project.write("seen", "")
    os.close(ours)
    assert run.returncode == 0
    assert b"0 of 1 done, 1 running" in screen


def test_a_command_loads_nothing_heavy_that_it_does_not_need(project):
    def loaded_by(*arguments):
        command = [sys.executable, "-m", "scoreledger", *arguments]
        env = project.env | {"PYTHONVERBOSE": "1"}
        said = subprocess.run(command, env=env, capture_output=True, text=True).stderr
        return {line.split("'")[1] for line in said.splitlines() if line.startswith("import '")}

    watched = {"typer", "duckdb", "pandas", "aiohttp", "nats", "harbor"}
    assert loaded_by("run", "--help") & watched == {"typer"}
    assert loaded_by("report") & watched == {"typer", "duckdb"}


def test_doctor_passes_a_sound_lab_and_fails_a_readable_key(project):
    project.cli("run", "circle-packing", "--fake")
    assert {"nats-server", "log"} <= {finding["check"] for finding in project.rows("doctor")}
    (project.lab / "judge.key").chmod(0o644)
    assert "chmod 600" in project.cli("doctor", code=1).out
