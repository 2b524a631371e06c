"""The judge and the readers continue from the state in the cache."""

import asyncio

import pytest

from scoreledger import Lab, VerificationError
from scoreledger.lab.cache import saved_position
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source, read_lab
from scoreledger.lab.trusted_folders import distrust
from scoreledger.ledger.saved_state import PagedDict
from scoreledger.projections.database import Database
from scoreledger.projections.tables import loader
from tests.support.bundles import verify
from tests.support.golden import unpack_lab


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.setattr(loader, "WORTH_CACHING", 0)
    unpack_lab(project)
    save(lab := LabFolder(project.lab))
    return lab


def save(lab):
    asyncio.run(Database.of(Source(lab)))
    assert saved_position(lab).progress.tree.size == lab.read_checkpoint().checkpoint.size


def test_the_judge_and_readers_continue_from_it_as_from_a_whole_replay(lab, project):
    first = next(iter(read_lab(lab).state.episodes))
    project.cli("exclude", first, "--reason", "it extends a chain that was saved")
    published = project.cli("checkpoint").out
    resumed, whole = read_lab(lab), verify(lab.root).replay
    assert isinstance(resumed.state.episodes, PagedDict)
    assert (resumed.events, resumed.state) == (whole.events, whole.state)
    assert resumed.state.episodes[first].is_excluded
    events = Lab(lab.root).events()
    assert Lab(lab.root).events(first) == [one for one in events if one.chain.endswith(first)]

    sweeps = project.rows("status")

    save(lab)
    assert project.cli("checkpoint").out == published
    distrust(lab)
    assert project.rows("status") == sweeps


def test_it_is_not_used_once_the_log_has_changed_or_the_lab_is_not_trusted(lab, project):
    [block] = lab.log_blocks()
    block.write_bytes((intact := block.read_bytes()).replace(b'"score":0.25', b'"score":9.25', 1))
    with pytest.raises(VerificationError):
        read_lab(lab)
    assert "damaged" in project.cli("checkpoint", code=1).err
    block.write_bytes(intact)
    assert saved_position(lab)
    distrust(lab)
    assert saved_position(lab) is None
