"""The page of an episode's transcript, alone or beside another's. It shows some turns at a time."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest

from scoreledger.dashboard.page_context import Context, Page, Pager
from scoreledger.dashboard.pages.episode_timeline import Entry, entries_among_steps, in_words
from scoreledger.dashboard.pages.long_text import log_files
from scoreledger.dashboard.pages.search import matching_messages
from scoreledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record

TURNS_PER_PAGE = 50
MOST_MESSAGE_CHARS = 4000
_MOST_MESSAGES = 20  # of a turn, which otherwise goes on as another
_MOST_MATCHES = 100
_MOST_OTHERS = 200
_MOST_EVENTS = 500  # on a page


@dataclass
class Turn:
    """A prompt, or what the model said and did, with what came of it."""

    messages: list[Record]
    began: datetime  # never before the turn that it follows
    flags: list[Record] = field(default_factory=list)
    events: list[tuple[Record, Entry]] = field(default_factory=list)  # before the next turn

    @property
    def steps(self) -> list[int]:
        return list(dict.fromkeys(one["step"] for one in self.messages))

    def content(self, *roles: str) -> list[tuple[str, int]]:
        return [(one["role"], one["hash"]) for one in self.messages if one["role"] in roles]


def transcript(page: Page) -> Context:
    database, route = page.database, page.route
    ids = [
        find_episode(database.state, name)
        for name in (route.id or "", route.beside)
        if name is not None
    ]
    every = [_turns(database, id_, with_hashes=len(ids) > 1) for id_ in ids]
    span = page.span(TURNS_PER_PAGE, 0)
    if route.step is not None:
        start = _place_of(every[0], route.step, ids[0]) // len(span) * len(span)
        span = range(start, start + len(span))
    sides = [_side(database, id_, turns, span) for id_, turns in zip(ids, every, strict=True)]
    pairs = list(zip_longest(*every))
    context = {
        "sides": sides,
        "rows": [
            (pair, _likeness(*pair) if ids[1:] else None) for pair in pairs[span.start : span.stop]
        ],
        "pager": Pager(span, len(pairs), "turn"),
        "others": _others(database, sides[0]["episode"]),
        "first_difference": _first_difference(pairs) if ids[1:] else None,
    }
    if route.q:
        condition = f"episode_id = {literal(ids[0])}"
        context["matches"] = matching_messages(database, condition, route.q, range(_MOST_MATCHES))
    return context


def _turns(database: Database, episode_id: str, *, with_hashes: bool) -> list[Turn]:
    """All of them, without their texts."""
    rows = database.rows(f"""
        SELECT * EXCLUDE (text, episode_id, entry) {", hash(text) AS hash" if with_hashes else ""}
        FROM transcripts WHERE episode_id = {literal(episode_id)} ORDER BY n
    """).records()
    turns: list[Turn] = []
    for row in rows:
        if turns and _continues(turns[-1], row):
            turns[-1].messages.append(row)
        else:
            times = (turns[-1].began if turns else None, row["time"], datetime.min)
            turns.append(Turn([row], max(filter(None, times))))
    return turns


def _continues(turn: Turn, row: Record) -> bool:
    last = turn.messages[-1]
    # In the history that a fork begins with, a model's words and its command are two steps.
    is_history = row["evidence"] == "reported" and row["call"] is not None
    is_its_command = is_history and (last["role"], row["role"]) == ("model", "command")
    return (row["step"] == last["step"] or is_its_command) and len(turn.messages) < _MOST_MESSAGES


def _place_of(turns: list[Turn], step: int, episode_id: str) -> int:
    """An agent's own numbers may have gaps."""
    found = next((at for at, turn in enumerate(turns) if turn.steps[-1] >= step), None)
    if found is None:
        last = f"its last is {turns[-1].steps[-1]:,}" if turns else "it has no transcript"
        raise InputError(f"episode {short(episode_id)} has no step {step:,}: {last}")
    return found


def _side(database: Database, episode_id: str, turns: list[Turn], span: range) -> Context:
    """Fills in the turns of `span`, and gives what else is said of the episode."""
    own = f"episode_id = {literal(episode_id)}"
    [episode] = database.rows(f"FROM episodes WHERE {own}").records()
    flags = database.rows(f"FROM flags WHERE {own}").records()
    shown, events_left_out = turns[span.start : span.stop], 0
    if shown:
        _add_texts(database, own, episode["tries"] - 1, [m for one in shown for m in one.messages])
        since = shown[0].began if span.start else None
        until = turns[span.stop].began if span.stop < len(turns) else None
        events, total = entries_among_steps(database, episode, since, until, _MOST_EVENTS)
        events_left_out, starts = total - len(events), [one.began for one in shown]
        for row in events:
            after = max(bisect_right(starts, row["time"]) - 1, 0)
            shown[after].events.append((row, in_words(row, MOST_MESSAGE_CHARS)))
    by_step = defaultdict[int | None, list[Record]](list)
    for flag in flags:
        by_step[flag["step"]].append(flag)
    for turn in shown:
        turn.flags = [flag for step in turn.steps for flag in by_step.pop(step, ())]
    times = (one["time"] for turn in turns for one in turn.messages)
    return {
        "episode": episode,
        "flags": flags,
        "has_gap": bool(database.rows(f"FROM log.examined WHERE {own} AND NOT is_whole").values),
        "steps": len({step for turn in turns for step in turn.steps}),
        "last_step": turns[-1].steps[-1] if turns else None,
        "is_observed": any(m["evidence"] == "observed" for turn in turns for m in turn.messages),
        "began": next(filter(None, times), None),
        "ends_here": span.stop >= len(turns),
        "events_left_out": events_left_out,
        "logs": log_files(database, episode_id, MOST_MESSAGE_CHARS),
    }


def _add_texts(database: Database, own: str, try_number: int, messages: list[Record]) -> None:
    """Of a long one, only its start and its end leave the database."""
    half = MOST_MESSAGE_CHARS // 2
    rows = database.rows(f"""
        SELECT length(text) AS length, latency_sec,
            if(length > {2 * half}, left(text, {half}), text) AS head,
            if(length > {2 * half}, right(text, {half}), '') AS tail
        FROM transcripts
        LEFT JOIN (
            SELECT n AS call, latency_sec FROM model_calls WHERE {own} AND try_number = {try_number}
        ) USING (call)
        WHERE {own} AND n BETWEEN {messages[0]["n"]} AND {messages[-1]["n"]} ORDER BY n
    """).records()
    for message, row in zip(messages, rows, strict=True):
        message |= row


def _likeness(left: Turn | None, right: Turn | None) -> str:
    """Reasoning is left out, since a fork's history lacks it."""
    said = ("prompt", "model", "command")
    if not (left and right) or left.content(*said) != right.content(*said):
        return "different"
    return "the same" if left.content("output") == right.content("output") else "other output"


def _first_difference(pairs: list[tuple[Turn | None, ...]]) -> Context | None:
    for at, pair in enumerate(pairs):
        if _likeness(*pair) != "the same":
            return {"turn": at + 1, "page": at // TURNS_PER_PAGE + 1}
    return None


def _others(database: Database, episode: Record) -> list[Record]:
    """The episodes of its task that have begun. Its source and its forks come first."""
    id_, source = literal(episode["episode_id"]), literal(episode["fork_of"] or "")
    return database.rows(f"""
        SELECT episode_id, agent, model, attempt, reward, status,
            if(episode_id = {source}, 'its source', if(fork_of = {id_}, 'its fork', NULL))
                AS relation
        FROM episodes
        WHERE task = {literal(episode["task"])} AND episode_id <> {id_} AND tries > 0
        ORDER BY relation NULLS LAST, agent <> {literal(episode["agent"])}, agent, model, attempt,
            episode_id
        LIMIT {_MOST_OTHERS}
    """).records()
