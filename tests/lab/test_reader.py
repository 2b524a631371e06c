import pickle

import pytest

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.replay_state import ReplayState
from tests.support.golden import unpack_lab


async def test_a_replay_goes_on_from_a_saved_state(project):
    unpack_lab(project)
    lab, saved, visited = LabFolder.at(project.lab), [], []
    async with replay_lab(lab, at_checkpoint=lambda state: saved.append(state.encode())) as whole:
        assert whole.state.episodes
    start = ReplayState.decode(saved[-1])
    async with replay_lab(lab, lambda *given: visited.append(given), start=start) as rest:
        assert (rest.events, rest.state.specs) == (whole.events, whole.state.specs)
    assert len(visited) == whole.events - whole.anchor.checkpoint.size


@pytest.mark.parametrize("name", [b"ledger.bookmark\nBookmark", b"ledger.replay\npickle.loads"])
def test_a_saved_state_names_only_data_classes_of_this_release(name):
    with pytest.raises(pickle.UnpicklingError):
        ReplayState.decode(b"cscoreledger.%s\n." % name)
