"""Reads the bodies of a model call back from the log."""

from dataclasses import dataclass

from scoreledger.errors import InputError
from scoreledger.lab.reader import Source, replay_episode
from scoreledger.ledger import events as ev
from scoreledger.ledger.call_bodies import Patch, unpack_reply
from scoreledger.ledger.fold.lookup import find_call, find_episode, short


@dataclass(frozen=True)
class ModelCall:
    """As they were sent, but for secrets. A stream's reply is all its events."""

    request: bytes
    reply: bytes | None  # None for a call that a crash cut off


async def read_call(source: Source, episode: str, n: int, try_number: int | None) -> ModelCall:
    """By default, of the episode's last try."""
    events: list[ev.Event] = []
    async with replay_episode(source, episode, events.append) as replay:
        episode_id = find_episode(replay.state, episode)
        tries = replay.state.episodes[episode_id].tries
        number = len(tries) - 1 if try_number is None else try_number
        if tries and not 0 <= number < len(tries):
            raise InputError(f"episode {short(episode_id)} has tries 0 to {len(tries) - 1}")
        find_call(replay.state, episode_id, n, number)

        end = tries[number + 1].start_index if number + 1 < len(tries) else len(events)
        of_try = events[tries[number].start_index : end]
        requests = {e.body.n: e.body for e in of_try if isinstance(e.body, ev.ModelRequest)}
        replies = {e.body.n: e.body for e in of_try if isinstance(e.body, ev.ModelReply)}
        inline = {ref: content for event in of_try for ref, content in event.payloads.items()}

        async def payload(ref: str) -> bytes:
            return await replay.content(ref, inline.get(ref))

        lineage = [requests[n]]
        while (base := lineage[-1].base) is not None:
            lineage.append(requests[base])
        body = b""
        for request in reversed(lineage):
            body = Patch.unpack(request.base, await payload(request.request_ref)).applied_to(body)
        reply = unpack_reply(await payload(replies[n].reply_ref)) if n in replies else None
    return ModelCall(body, reply)
