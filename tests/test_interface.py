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


def test_the_reference_names_everything_that_python_promises(lines):
    generated = REPOSITORY / "docs" / "reference" / "generated"
    pages = "".join((generated / name).read_text() for name in ("python.md", "metrics.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`|## .*", pages))))
    fields = {line.rpartition(".")[2] for line in lines if line.startswith("results:")}
    assert {*scoreledger.__all__, *scoreledger.metrics.__all__, *fields} - named == set()
