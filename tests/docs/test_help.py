import pytest
import typer

from scoreledger.cli.app import app
from tests.docs.parsing import commands_of, parse, simple_commands

EXAMPLES = {
    path: [line.strip() for line in command.epilog.partition("Examples:\n")[2].splitlines()]
    for path, command in commands_of(typer.main.get_command(app))
}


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
