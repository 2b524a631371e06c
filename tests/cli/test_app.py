import re

import typer
from typer.testing import CliRunner

from scoreledger.cli.app import app


def test_help_lists_every_command_once_under_its_job():
    printed = CliRunner().invoke(app, ["--help"]).output
    sections = dict(re.findall(r"(?m)^(\w+):\n((?:  .*\n)+)", printed))
    del sections["Options"]
    listed = {job: re.findall(r"(?m)^  (\w+) ", rows) for job, rows in sections.items()}
    assert list(listed) == [
        *("Run", "Read", "Review", "Prove", "Rank", "Correct", "Exchange", "Operate")
    ]
    assert listed["Prove"] == ["key", "checkpoint", "register", "verify", "audit"]
    names = [name for names in listed.values() for name in names]
    assert sorted(names) == sorted(typer.main.get_command(app).commands)


def test_a_command_s_examples_come_after_its_options():
    printed = CliRunner().invoke(app, ["task", "new", "--help"]).output
    assert printed.count("Examples:") == 1
    assert printed.index("--from TASK") < printed.index("scoreledger task new tasks/my-task")
