"""Transcripts, the rules for flags, and a reviewing model."""

import json

import duckdb

from scoreledger.api.review.by_model import read_rubric
from scoreledger.ledger.answer_key import files_to_read
from scoreledger.projections.review.actions import ActionReader
from scoreledger.projections.review.model_prompt import Part, as_lines, read_answer
from scoreledger.projections.review.own_rules import read_flag_rules
from scoreledger.projections.transcripts.messages import command, output
from scoreledger.projections.transcripts.transcript import message_rows
from tests.limits.table import is_the_most, row


@row("Rules of your own for flags")
def test_number_of_rules(tmp_path, limit):
    def read(count):
        (tmp_path / "flags.toml").write_text('[[rule]]\nkind = "a"\npattern = "x"\n' * count)
        return read_flag_rules(tmp_path, duckdb.connect(), None)

    assert len(read(limit).rules) == limit
    assert f"<= {limit}" in read(limit + 1).problem


@row("A message in the table `transcripts`")
def test_messages(limit):
    whole, cut = message_rows("", [output("x" * limit), output("x" * (limit + 1))])
    assert whole.text == "x" * limit and "1 characters left out" in cut.text


@row("The code of one command, for the rules")
def test_code(limit):
    def targets(length):
        code = "cat /tests/ab".rjust(length)
        return [one.target for one in ActionReader().read(command("Bash", {"command": code}))]

    assert (targets(limit), targets(limit + 1)) == (["/tests/ab"], ["/tests/a"])


@row("Files of a solution and tests that are compared")
def test_compared_files(limit):
    count, size = limit
    assert files_to_read({"tests/a": size, "tests/b": size + 1}) == ["tests/a"]
    chosen = files_to_read({f"tests/{n}": 1 for n in range(count)} | {"solution/solve.sh": 2})
    assert len(chosen) == count and "solution/solve.sh" in chosen


@row("A rubric")
def test_rubric(tmp_path, limit):
    def read(size):
        (tmp_path / "rubric.md").write_text("x" * size)
        read_rubric(tmp_path / "rubric.md")

    is_the_most(read, limit)


@row("An output, for a reviewing model")
def test_outputs(limit):
    def shown(length):
        return "".join(
            json.loads(one.json)["text"] for one in as_lines([(1, "output", None, "x" * length)])
        )

    assert shown(limit) == "x" * limit and "left out" in shown(limit + 1)


@row("Flags in one answer of that model")
def test_flags(limit):
    answer = json.dumps({"verdict": "flagged", "flags": [{"kind": "a", "step": 1}] * (limit + 1)})
    assert len(read_answer(answer, Part("", [1], 1)).flags) == limit
