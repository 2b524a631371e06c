"""The table of docs/reference/limits.md. Tests take their figures from it, so the two agree."""

import re

import pytest

from scoreledger import ScoreledgerError
from tests.support.project import REPOSITORY

_FIGURE = re.compile(r"(?<![\w`])(\d[\d,]*)([⁰¹²³⁴⁵⁶⁷⁸⁹]*)(?: (Ki|Mi|Gi|Ti|ms\b|days))?")
_UNITS = {"": 1, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "ms": 0.001, "days": 86400}
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def figures_in(cell):
    """One number, or a tuple of several."""
    figures = tuple(
        int(digits.replace(",", "")) ** int(power.translate(_RAISED) or 1) * _UNITS[unit]
        for digits, power, unit in _FIGURE.findall(cell)
    )
    return figures[0] if len(figures) == 1 else figures


_LINES = (REPOSITORY / "docs" / "reference" / "limits.md").read_text().splitlines()
_CELLS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in _LINES if line[:2] == "| "]
ROWS = [(what, figures_in(limit)) for what, limit, _ in _CELLS[1:] if not what.startswith("**")]
TESTED = set()


def row(*whats):
    """Runs a test for each of these rows, with its figures as `limit`."""
    TESTED.update(whats)
    return pytest.mark.parametrize("limit", [dict(ROWS).get(what) for what in whats], ids=whats)


def takes_and_refuses(attempt, good, bad, said=None):
    attempt(good)
    with pytest.raises(ScoreledgerError, match=said):
        attempt(bad)


def is_the_most(attempt, limit, said=None):
    takes_and_refuses(attempt, limit, limit + 1, said)


def lower(monkeypatch, module, name, limit, to):
    """For a limit that would take long to reach."""
    assert getattr(module, name) == limit
    monkeypatch.setattr(module, name, to)


def nested(levels):
    return "[" * levels + "1" + "]" * levels
