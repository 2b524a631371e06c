import os
import pickle
import sqlite3
from contextlib import closing

import pytest

from scoreledger.ledger import saved_state
from scoreledger.ledger.bundle.reader import open_archive
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from scoreledger.ledger.replay_state import ReplayState
from scoreledger.ledger.saved_state import StateChanges, StateFile, load_state
from scoreledger.ledger.verifier import LogVerifier
from tests.support.golden import GOLDEN


@pytest.fixture
def lines(monkeypatch):
    monkeypatch.setattr(saved_state, "_PAGE_SIZE", 2)
    with open_archive(GOLDEN / "format-1" / "lab.zip") as archive:
        return list(archive.lines())


def replayed(lines, start=None):
    verifier, state = LogVerifier(None, []), start.state if start else LabState()
    if start:
        verifier.resume(start.progress)
    for line in lines:
        state.apply(verifier.add(line, "the log").event())
    return ReplayState(0, verifier.progress(), state)


def saved(reached, path, replacing=()):
    StateChanges(reached).write(path, replacing)
    return StateFile(path)


@pytest.mark.parametrize("step", [3, 40])
def test_a_state_that_is_saved_and_continued_is_that_of_a_whole_replay(lines, step, tmp_path):
    files = []
    for number, start in enumerate(range(0, len(lines), step)):
        reached = replayed(lines[start : start + step], load_state(files) if files else None)
        sweep_groups(reached.state)
        kept = len(files) // 2 if number % 3 == 2 else len(files)
        files[kept:] = [saved(reached, tmp_path / str(number), files[kept:])]

        whole, loaded = replayed(lines[: start + step]), load_state(files)
        assert sweep_groups(loaded.state) == sweep_groups(whole.state)
        assert list(loaded.state.episodes) == list(whole.state.episodes)
        assert loaded.state == whole.state
        assert loaded.progress.heads == whole.progress.heads
        assert loaded.progress.tree.root() == whole.progress.tree.root()
    assert len(files) > 1


def test_only_the_pages_that_are_asked_for_are_loaded(lines, tmp_path):
    whole = replayed(lines).state
    sweep_groups(whole)
    state = load_state(
        [saved(ReplayState(0, replayed(lines).progress, whole), tmp_path / "x")]
    ).state
    *_, last = state.episodes
    assert sweep_groups(state) and "no such episode" not in state.episodes
    assert state.episodes[last] == whole.episodes[last]
    pages = [len(one.loaded_pages()) for one in (state.episodes, state.specs, state.sweeps)]
    assert pages == [1, 0, 0]


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Planted()),
        b"cscoreledger.ledger.saved_state\nStateFile\n.",
        b"cscoreledger.ledger.replay_state\nCallable.mro\n.",
    ],
)
def test_a_saved_state_names_only_data_classes(data, lines, tmp_path):
    StateChanges(replayed(lines[:1])).write(path := tmp_path / "x", [])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE pages SET data = ?", [data])
    with pytest.raises(pickle.UnpicklingError):
        load_state([StateFile(path)])
