"""Cancels episodes. Their runners hear of it with their next heartbeat."""

import asyncio
from collections.abc import Iterator
from itertools import batched, groupby

from scoreledger.judge import protocol as p
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode, find_sweeps, names_an_episode
from scoreledger.ledger.store.names import partition_of
from scoreledger.runner.episode.workspace import remove_restorable
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.from_log import episodes_left

_EPISODES_PER_REQUEST = 1000


def episodes_to_cancel(state: LabState, name: str | None) -> list[str]:
    """Returns a sweep's episodes, or one episode, or with no name all unfinished episodes."""
    # An episode belongs to the last sweep that plans it, so cancelling an old plan spares it.
    owners = {
        episode_id: sweep_id
        for sweep_id, sweep in state.sweeps.items()
        for episode_id in episodes_left(state, sweep, with_cancelled=False)
    }
    if name is None:
        return list(owners)
    if names_an_episode(state, name):
        episode_id = find_episode(state, name)
        return [episode_id] if episode_id in owners else []
    chosen = find_sweeps(state, name)
    return [episode_id for episode_id, owner in owners.items() if owner in chosen]


async def cancel(session: Session, episodes: list[str]) -> None:
    for part in _by_partition(episodes):
        await session.judge.ask(p.Cancel(part))
    await session.judge.ask(p.Settle(None))
    roots = map(session.folder.work, episodes)  # a runner that was killed has left its folders
    await asyncio.to_thread(lambda: list(map(remove_restorable, roots)))


async def revive(session: Session, episodes: list[str]) -> None:
    """Undoes the cancellation, since workers skip cancelled episodes."""
    for part in _by_partition(episodes):
        await session.judge.ask(p.Revive(part))


def _by_partition(episodes: list[str]) -> Iterator[list[str]]:
    for _, group in groupby(sorted(episodes, key=partition_of), partition_of):
        yield from map(list, batched(group, _EPISODES_PER_REQUEST))
