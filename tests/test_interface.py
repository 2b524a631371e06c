import re

import pytest

import scoreledger
from tests.support import interface
from tests.support.project import REPOSITORY


@pytest.fixture(scope="module")
def lines():
    return interface.interface()


def test_the_interface_is_as_it_was_pinned(lines):
    pinned = interface.PINNED.read_text().splitlines()
    assert [line for line in pinned if line not in lines] == [], "programs rely on these"
    added = [line for line in lines if line not in pinned]
    assert added == [], "these would be promised too: python -m tests.support.interface"


def test_the_docs_list_every_name_and_command(lines):
    page = (REPOSITORY / "docs" / "interface.md").read_text()
    named = set(re.findall(r"[\w.]+", " ".join(re.findall(r"`([^`]+)`", page))))
    commands = {line.split()[2] for line in lines if re.match(r"commands: scoreledger \w", line)}
    tables = {line.split()[1].partition(".")[0] for line in lines if line.startswith("tables:")}
    assert {*scoreledger.__all__, *scoreledger.metrics.__all__, *commands, *tables} - named == set()
