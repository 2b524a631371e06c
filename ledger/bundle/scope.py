"""What a bundle must hold, and what it must not show."""

from collections.abc import Collection, Iterable, Set

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.spec import EpisodeSpec


def planned(state: LabState) -> dict[str, EpisodeSpec]:
    """Every episode whose plan is shown, also those that a bundle does not hold."""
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


class Disclosure:
    """Which bodies a bundle of some episodes shows, of the lab's chain and the sweeps'.

    `met` are the redacted refs that those episodes name, so that the bundle must account for them.
    """

    def __init__(self, state: LabState, episodes: Collection[str], met: Set[str]) -> None:
        self._episodes = episodes
        self._met = met
        plans = [(id_, spec) for id_, one in state.sweeps.items() for spec in one.specs.values()]
        self._conditions = {spec.conditions() for _, spec in plans if spec.id in episodes}
        self._shown: set[str] = set()  # the chains of sweeps that have a plan to show
        self._mixed: set[str] = set()  # and of those that have one to withhold
        for sweep_id, spec in plans:
            is_shown = state.sweeps[sweep_id].is_format_1 or spec.conditions() in self._conditions
            (self._shown if is_shown else self._mixed).add(ev.sweep_chain(sweep_id))

    def shows(self, event: ev.Event) -> bool:
        match event.body:
            case ev.Redaction(episodes=named, refs=refs):
                return any(id_ in self._episodes for id_ in named) or not self._met.isdisjoint(refs)
            case ev.SweepEpisode(spec=spec, proof=proof):
                return proof is None or spec.conditions() in self._conditions
            case ev.SweepDetached() if event.chain in self._mixed:
                return False  # it names tasks
        return event.chain in self._shown or not event.chain.startswith("sweep.")


def may_reveal_hidden_data(event: ev.Event, state: LabState) -> bool:
    """Whether it has a scorer's notes that no agent saw. A traceback quotes source and values."""
    if "notes_ref" not in ev.PAYLOAD_FIELDS[event.type] or not event.payloads:
        return False
    task = state.scored_by(event)
    if not (task.hidden_tree and task.rules):
        return False
    notes = msgspec.json.decode(*event.payloads.values(), type=ev.Notes)
    if task.rules.final_scorer and isinstance(event.body, ev.EpisodeGraded | ev.RegradeGraded):
        return event.body.submission is not None and notes != ev.Notes()
    is_unseen = notes.reason and isinstance(event.body, ev.RegradeVerdict | ev.RegradeGraded)
    return task.rules.has_hidden_data and bool(is_unseen or notes.detail or notes.diagnostics)
