import pytest
import typer

from scoreledger.cli.app import app
from scoreledger.cli.examples import EXAMPLES
from tests.docs.parsing import commands_of, parse, simple_commands

PATHS = [path for path, _ in commands_of(typer.main.get_command(app))]


def test_every_command_and_group_has_examples_and_nothing_else_does():
    assert sorted(EXAMPLES) == sorted(PATHS)


@pytest.mark.parametrize("path", EXAMPLES)
def test_the_parser_takes_each_example_as_one_of_its_command(path):
    assert 1 <= len(EXAMPLES[path]) <= 3
    for line in EXAMPLES[path]:
        [[program, *arguments]] = simple_commands(line)
        assert (program, len(line) <= 76) == ("scoreledger", True)
        assert parse(arguments)[0].split()[: len(path.split())] == path.split()


@pytest.mark.parametrize("path", EXAMPLES)
def test_help_prints_each_example_on_a_line_of_its_own(path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    parse([*path.split(), "--help"])
    printed = capsys.readouterr().out
    assert set(EXAMPLES[path]) <= {line.strip() for line in printed.splitlines()}
