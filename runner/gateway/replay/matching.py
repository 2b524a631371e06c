"""Finds the recorded call that a request repeats.

A request gets the reply of the logged call that has the same place in the same conversation. So ids
may differ, subagents may take turns in another order, and a side call, such as one for a title, may
be added or left out. A call that failed and was repeated is skipped.

The clock follows the log, so a slow machine does not run out of time. While something runs in the
background, a replay waits as long as the model took. An audit first tries without those waits.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice

from scoreledger.errors import RedactedError
from scoreledger.ledger.call_bodies import Patch
from scoreledger.ledger.recording import RecordedCall, Recording, Segment
from scoreledger.runner.gateway.apis import is_free
from scoreledger.runner.gateway.replay.conversation import Conversation, Place, Turn
from scoreledger.runner.gateway.replay.differences import Difference, compare

type GetPayload = Callable[[str], Awaitable[bytes]]

_MOST_COMPARED = 64  # of the calls that a request could be


@dataclass(eq=False)
class Expected:
    """A recorded call, with the part of its conversation that no earlier call has."""

    call: RecordedCall
    place: Place
    turns: list[Turn]  # the last ones
    parent: "Expected | None"  # the call that it continues from
    is_spare: bool
    is_side: bool = False  # such as for a title. An agent may make it, or not.
    root: "Expected" = field(init=False)

    def __post_init__(self) -> None:
        self.root = self.parent.root if self.parent else self

    @property
    def is_due(self) -> bool:
        return not (self.is_spare or self.is_side)


async def expected_calls(recording: Recording, segment: Segment, get: GetPayload) -> list[Expected]:
    """Lists the calls in the log's order. Raises RedactedError for one that cannot be read."""
    calls, wanted, spare = recording.calls, {*segment.calls, *segment.spare}, {*segment.spare}
    last_use: dict[int, int] = {}  # of each request that is needed, as a base or by itself
    for at in range(max(wanted, default=-1), -1, -1):
        if at in wanted or at in last_use:
            last_use.setdefault(at, at)
            if (base := calls[at].base) is not None:
                last_use.setdefault(base, at)
    bodies: dict[int | None, bytes] = {None: b""}
    linker = _Linker()
    for at in wanted:  # so that a replay does not come upon a redacted one
        if reply := calls[at].reply:
            await get(reply.reply_ref)
    for at in sorted(last_use):
        call = calls[at]
        patch = Patch.unpack(call.base, await get(call.request.request_ref))
        bodies[at] = patch.applied_to(bodies[call.base])
        if at in wanted:
            await asyncio.to_thread(linker.add, call, bodies[at], is_spare=at in spare)
        for done in {at, call.base} - {None}:
            if last_use[done or 0] == at:
                del bodies[done]
    return linker.finish()


class _Linker:
    """Finds each call's parent: the latest call whose history is the longest prefix of its own."""

    def __init__(self) -> None:
        self._calls: list[Expected] = []
        self._latest: dict[tuple[int, int | None], Expected] = {}  # by history, and by opening
        self._by_request: dict[int, Expected] = {}

    def add(self, call: RecordedCall, body: bytes, *, is_spare: bool) -> None:
        try:
            conversation = Conversation.of(call.request.route, body)
        except ValueError as error:
            raise RedactedError(f"masking has left call {call.request.n} unreadable") from error
        turns, opening = conversation.turns, hash(conversation.turns[0])
        histories = list(accumulate((turn.said for turn in turns[1:]), _chained, initial=0))
        # An opening may change on the way, as by the date in it.
        keys = ((one, key) for one in histories[-2::-1] for key in (opening, None))
        parent = next(filter(None, map(self._latest.get, keys)), None)
        known = parent.place.depth + 1 if parent and not call.follows_replay else 0
        one = Expected(call, conversation.place, turns[known:], parent, is_spare)
        # An attempt that failed, and was made again, need not be made in a replay.
        request = hash((conversation.place, *turns))
        if (failed := self._by_request.pop(request, None)) and not failed.call.is_answered:
            self._calls.remove(failed)
            one.turns = max(one.turns, failed.turns, key=len)
        self._by_request[request] = one
        self._calls.append(one)
        if call.is_answered and not is_spare:
            self._latest[histories[-1], opening] = one
            if len(turns) > 1:
                self._latest[histories[-1], None] = one

    def finish(self) -> list[Expected]:
        has_tools = any(one.place.has_tools for one in self._calls)
        for one in self._calls:
            one.is_side = _is_side(one.call.request.route, one.place, has_tools)
        return self._calls


class Matcher:
    """Matches the requests of one replay, and uses each recorded call once."""

    def __init__(self, expected: Sequence[Expected], mask: Callable[[str], str]) -> None:
        self.renames: dict[str, str] = {}
        self.due = {one: None for one in expected if one.is_due}  # those not yet made, in order
        self._compare = partial(compare, known=self.renames, mask=mask)
        self._has_tools = any(one.place.has_tools for one in expected)
        self._left = defaultdict[Place, list[Expected]](list)
        for one in sorted(expected, key=lambda one: one.is_spare):
            self._left[one.place].append(one)
        self._taken: set[Expected | None] = {None}
        self._roots = defaultdict[int, set[Expected]](set)  # by the opening in this replay

    def is_side(self, route: str, conversation: Conversation) -> bool:
        return _is_side(route, conversation.place, self._has_tools)

    def find(self, conversation: Conversation) -> tuple[Expected, Difference] | None:
        """Returns the earliest call that matches, or else the closest. Returns None if no call has
        its place."""
        roots, best = self._roots[hash(conversation.turns[0])], None
        for one in islice(self._candidates(conversation.place, roots), _MOST_COMPARED):
            said, told = self._differences(one, conversation)
            distance = (bool(said), sum(map(len, (*told.logged, *told.replayed))))
            if best is None or distance < best[0]:
                best = distance, one, told
            if distance == (False, 0):
                break
        return best[1:] if best else None

    def take(self, conversation: Conversation, one: Expected, told: Difference) -> Difference:
        """Uses up the call that `find` returned. Returns the difference that counts."""
        self._left[one.place].remove(one)
        self.due.pop(one, None)
        self._taken.add(one)
        self._roots[hash(conversation.turns[0])].add(one.root)
        self.renames |= told.renames
        # A fork may have another model or budget, which a prompt may name.
        is_forks_opening = one.call.is_inherited and not one.place.depth
        return Difference() if is_forks_opening or one.is_side else told

    def _candidates(self, place: Place, roots: set[Expected]) -> Iterator[Expected]:
        for one in self._left[place]:
            is_ours = one.parent is None or not roots or one.root in roots
            if is_ours and one.parent in self._taken:
                yield one

    def _differences(self, one: Expected, now: Conversation) -> tuple[Difference, Difference]:
        """The differences in the model's last turn, and in what it was told since the call's
        parent."""
        pairs = zip(one.turns, now.turns[-len(one.turns) :], strict=True)
        told = _total(self._compare(old.told, new.told, old.said) for old, new in pairs)
        return self._compare(one.turns[-1].said, now.turns[-1].said, ""), told


def _is_side(route: str, place: Place, agent_has_tools: bool) -> bool:
    return is_free(route) or (agent_has_tools and not (place.has_tools or place.depth))


def _chained(history: int, said: str) -> int:
    return hash((history, said))


def _total(differences: Iterable[Difference]) -> Difference:
    return sum(differences, Difference())
