"""Which episodes belong in a bundle of some sweeps or episodes."""

from collections.abc import Collection, Iterable

from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.spec import EpisodeSpec


def planned(state: LabState) -> dict[str, EpisodeSpec]:
    """Every episode of the lab, also those that a bundle does not hold."""
    return {id_: spec for sweep in state.sweeps.values() for id_, spec in sweep.specs.items()}


def other_attempts(state: LabState, episodes: Collection[str]) -> list[str]:
    """Those at the same things as `episodes`, in any sweep and under any tags."""
    specs = planned(state)
    tried = {specs[id_].conditions() for id_ in episodes}
    return [
        id_ for id_, spec in specs.items() if id_ not in episodes and spec.conditions() in tried
    ]


def required(state: LabState, sweeps: Iterable[str], episodes: Iterable[str]) -> set[str]:
    """A sweep comes with all attempts at what it ran, and an episode with all it builds on."""
    specs = planned(state)
    needed = {id_ for sweep_id in sweeps for id_ in state.sweeps[sweep_id].specs}
    waiting = [*needed, *other_attempts(state, needed), *episodes]
    needed.clear()
    while waiting:
        if (id_ := waiting.pop()) in specs and id_ not in needed:
            needed.add(id_)
            waiting.append(specs[id_].source or "")
    return needed
