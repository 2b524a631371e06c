"""Finds episodes, sweeps and snapshots by what a user types."""

from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import SHORT_ID_CHARS, sweep_groups, sweep_names
from scoreledger.ledger.fold.tries import LoggedCall, LoggedSnapshot
from scoreledger.text import counted, listed

_SHORTEST_PREFIX = 4


def short(id_: str) -> str:
    return id_[:SHORT_ID_CHARS]


def find_episode(state: LabState, text: str) -> str:
    """By the start of its id, its key, or STREAM:POSITION."""
    found = _episodes_named(state, text)
    if not found:
        raise InputError(
            f"no episode {text!r}: give an id from `scoreledger status --episodes`, "
            "or STREAM:POSITION for a stream's step"
        )
    if len(found) > 1:
        ids = ", ".join(map(short, found[::-1][:5]))
        raise InputError(f"{text!r} fits {len(found)} episodes: give an id (newest first: {ids})")
    return found[0]


def find_episodes(state: LabState, text: str) -> list[str]:
    """One episode, or those of a sweep."""
    if names_an_episode(state, text):
        return [find_episode(state, text)]
    of_sweeps = episodes_of_sweeps(state, find_sweeps(state, text))
    return [id_ for id_ in state.specs if id_ in of_sweeps]


def names_an_episode(state: LabState, text: str) -> bool:
    """A sweep's name comes first."""
    return bool(_episodes_named(state, text)) and not _sweeps_named(state, text)


def _episodes_named(state: LabState, text: str) -> list[str]:
    """An id as commands print it comes first, which spares loading every plan."""
    by_id = (
        [text]
        if text.isascii() and text in state.specs
        else [id_ for id_ in state.specs if _starts(id_, text)]
    )
    if by_id and len(text) >= SHORT_ID_CHARS:
        return by_id
    return [
        id_
        for id_, spec in state.specs.items()
        if _starts(id_, text)
        or text == spec.key
        or (spec.stream is not None and not spec.fork and text == f"{spec.stream}:{spec.position}")
    ]


def find_sweeps(state: LabState, text: str) -> list[str]:
    """Every sweep of that name, or else those whose id starts so."""
    if found := _sweeps_named(state, text) or [id_ for id_ in state.sweeps if _starts(id_, text)]:
        return found
    fix = did_you_mean(text, set(sweep_names(state).values()), "`scoreledger status` lists them")
    raise InputError(f"no sweep {text!r}: {fix}")


def episodes_of_sweeps(state: LabState, sweep_ids: list[str]) -> set[str]:
    return {id_ for sweep_id in sweep_ids for id_ in state.sweeps[sweep_id].specs}


def find_snapshot(state: LabState, episode_id: str, n: int | None) -> LoggedSnapshot:
    """Of the episode's last try. By default its last snapshot."""
    episode = state.episodes[episode_id]
    snapshots = episode.current.snapshots if episode.tries else []
    if not snapshots:
        raise InputError(f"episode {short(episode_id)} has no snapshot yet")
    if n is not None and not 0 <= n < len(snapshots):
        raise InputError(
            f"episode {short(episode_id)} has no snapshot {n}: choose 0 to {len(snapshots) - 1}"
        )
    dropped = set(episode.dropped)
    if (found := snapshots[-1 if n is None else n]).chain_index in dropped:
        kept = [str(one.snapshot.n) for one in snapshots if one.chain_index not in dropped]
        raise InputError(
            f"snapshot {n} of episode {short(episode_id)} was dropped by `scoreledger gc`: "
            f"choose one that is left ({listed(kept)})"
        )
    return found


def find_call(state: LabState, episode_id: str, n: int, try_number: int = -1) -> LoggedCall:
    tries = state.episodes[episode_id].tries
    calls = tries[try_number].calls if tries else []
    if not 0 <= n < len(calls):
        raise InputError(
            f"try {try_number % max(len(tries), 1)} of episode {short(episode_id)} has "
            f"{counted(len(calls), 'model call')}, numbered from 0: "
            "the table model_calls lists them"
        )
    return calls[n]


def _sweeps_named(state: LabState, text: str) -> list[str]:
    """The name that several jobs were logged under, such as `run`, stands for them all."""
    groups = (one for one in sweep_groups(state) if text in (one.name, one.key[0]))
    named = {id_ for group in groups for id_ in group.sweeps}
    return [id_ for id_ in state.sweeps if id_ in named]


def _starts(id_: str, text: str) -> bool:
    return len(text) >= _SHORTEST_PREFIX and id_.startswith(text.strip().lower())
