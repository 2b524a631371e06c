"""A projection with `update` and `rows` folds each event once."""

import asyncio
import shutil
from datetime import UTC, datetime

import pytest

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.lab.trusted_folders import distrust
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables import loader
from tests.support.golden import unpack_lab

COUNTS = """
import os
from dataclasses import dataclass

WEIGHT = int(os.environ.get("WEIGHT", 1))

@dataclass
class Count:
    n: int = 0

def update(state, event):
    print("folded")
    state.setdefault(event.type, Count()).n += WEIGHT

def rows(state):
    while state:  # what it does to the state is not saved
        type, count = state.popitem()
        yield {"type": type, "n": count.n}
"""
NAME = "counts.v2"


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.setattr(loader, "WORTH_CACHING", 0)
    unpack_lab(project)
    project.write(f"lab/projections/{NAME}.py", COUNTS)
    return LabFolder(project.lab)


def database(lab, *as_of, **options):
    return asyncio.run(Database.of(Source(lab), *as_of, **options))


@pytest.fixture
def folded(lab, capsys):
    """Checks the table against SQL. Gives how many events were folded for it, and of how many."""

    def query(*as_of, weight=1, episodes=None, **options):
        tables = (opened := database(lab, *as_of, **options)).narrowed(Selection(episodes))
        assert tables.make(NAME), tables.problems
        expected = f"SELECT type, {weight} * count(*) {tables.query('events')} GROUP BY type"
        counts = dict(opened.rows(tables.query(NAME)).values)
        assert counts == dict(opened.rows(expected).values)
        return capsys.readouterr().err.count("folded"), sum(counts.values()) // weight

    return query


def test_a_second_query_folds_only_the_new_events(lab, project, folded):
    first, events = folded()
    assert (first, folded()) == (events, (0, events))
    episode = next(iter(database(lab).state.episodes))
    project.cli("exclude", episode, "--reason", "a test")
    new, now = folded()
    assert 0 < new == now - events

    for other_events in ({"episodes": [episode]}, {"for_others": True}):
        again, of = folded(**other_events)
        assert again == of
    assert folded(datetime.now(UTC)) == (now, now)
    assert folded() == (0, now)


def test_it_starts_afresh_when_anything_that_it_rests_on_changes(lab, project, folded, monkeypatch):
    everything = folded()
    [file] = lab.cache.glob("*.projection")
    file.write_bytes(file.read_bytes().replace(b"verdict", b"forgery"))
    assert folded() == everything
    project.write(f"lab/projections/{NAME}.py", COUNTS.replace("+= WEIGHT", "+= 2 * WEIGHT"))
    assert folded(weight=2) == everything
    project.write("lab/projections/_helper.py", "")
    assert folded(weight=2) == everything
    monkeypatch.setenv("WEIGHT", "3")
    assert folded(weight=6) == everything


@pytest.mark.thorough
def test_a_redaction_leaves_no_text_in_a_state(lab, project):
    project.write(
        "lab/projections/texts.py",
        """
        def update(state, event):
            state.update(event.payloads)

        def rows(state):
            return [{"text": text.decode()} for text in state.values()]
        """,
    )
    agent = project.local("""submit("return {'reward': 1, 'reason': 'top ' + 'secret'}")""")
    project.cli("run", project.task("other"), *agent)

    def has_secret():
        opened = database(lab)
        return bool(
            opened.rows(opened.ready_for("FROM texts WHERE text LIKE '%top secret%'")).values
        )

    assert has_secret()
    shutil.copytree(lab.cache, stale := project.root / "stale")
    project.cli("redact", "--containing", "top secret", "--reason", "private")
    stale.rename(lab.cache)  # as if a reader had been writing it just then
    assert not has_secret()
    [file] = lab.cache.glob("*.projection")
    assert b"top secret" not in file.read_bytes()


def test_a_strangers_lab_runs_nothing(lab, folded, capsys):
    folded()
    distrust(lab)
    tables = database(lab).custom
    assert not tables.make(NAME) and "is not run" in tables.problems[NAME]
    assert "folded" not in capsys.readouterr().err


def test_a_state_that_would_not_survive_is_refused(lab, project):
    mistakes = {
        "SEEN.add(event.type)": "line 2: update changes SEEN, which is not saved",
        "state['f'] = lambda: 0": "line 2: its state cannot be saved",
        "return {**state, 'n': 1}": "line 2: update must change state in place",
        "1 / 0": "line 3: ZeroDivisionError",
    }
    for n, code in enumerate(mistakes):
        text = (
            f"SEEN = set()\ndef update(state, event):\n    {code}\ndef rows(state):\n    return []"
        )
        project.write(f"lab/projections/mistake{n}.py", text)
    tables = database(lab).custom
    for n, words in enumerate(mistakes.values()):
        assert not tables.make(f"mistake{n}") and words in tables.problems[f"mistake{n}"]
