"""A seeded part of benchmarks/crashes.py, which kills every victim at every point."""

import random

import pytest

from tests.support.crashes import POINTS, VICTIMS, Trial
from tests.support.project import Project

_WHILE_SCORING = [point for point in POINTS if point.startswith(("submission.", "verdict."))]
_IN_EVERY_STEP = [*_WHILE_SCORING, "usage.logged", "snapshot.stored", "snapshot.logged"]
_rng = random.Random(1)
_BLOWS = [
    (point, victim, 2 if point in _IN_EVERY_STEP else 1)
    for point, victim in [
        ("submission.logged", "scorer"),
        ("submission.scored", "scorer"),
        *((point, _rng.choice(["runner", "runner", "judge", "server"])) for point in POINTS),
    ]
]
# An episode takes a blow at an early point, and one at a late point.
CASES = [_BLOWS[first::10] for first in range(10)]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    result = Trial(Project(tmp_path_factory.mktemp("undisturbed"))).undisturbed()
    scores = [submission["score"] for submission in result["submissions"]]
    assert len(set(scores)) == 6
    assert result["reward"] == max(scores) / 8
    assert (result["used_n_total_tokens"], result["used_cost_usd"]) == (6000, 1.5)
    return result


@pytest.mark.parametrize("blows", CASES, ids=str)
def test_a_kill_at_a_commit_point_changes_nothing(project, undisturbed, blows):
    trial = Trial(project)
    assert trial.killing_at(*blows) == undisturbed
    assert trial.kills == [victim for _, victim, _ in blows]


@pytest.mark.parametrize("seed", range(2))
def test_kills_at_random_times_change_nothing(project, undisturbed, seed):
    trial = Trial(project, pause_sec=0.5)
    assert trial.killing_at_random(random.Random(seed), 4, 1.5) == undisturbed
    assert trial.kills
    assert set(trial.kills) <= set(VICTIMS)
