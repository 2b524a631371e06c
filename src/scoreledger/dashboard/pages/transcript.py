"""The page of an episode's transcript, alone or beside another's.

A page has 50 turns, with flags, submissions, crashes and resumes in their places. Press `j` and `k`
to move between turns, and `/` to search. To link to a step, use its heading, or
`transcript?id=EPISODE&step=12`.

"Beside" shows another attempt, a fork or a fork's source next to it. Turns are paired in order, and
marked as the same, as differing only in output, or as different. A fork at a call begins with the
turns that it replayed. Under `view --replay`, you can also read an episode beside its replay.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest

from scoreledger.api.score_basis import Grading, VerifiedTables
from scoreledger.dashboard.page_context import Context, Page, Pager
from scoreledger.dashboard.pages.episode_timeline import Entry, entries_among_steps, in_words
from scoreledger.dashboard.pages.long_text import log_files
from scoreledger.dashboard.pages.search import matching_messages
from scoreledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.tables.row_files import RowFile
from scoreledger.projections.tables.transcript_rows import with_times
from scoreledger.projections.transcripts.messages import Message
from scoreledger.projections.transcripts.transcript import MessageRow, message_rows

TURNS_PER_PAGE = 50
MOST_MESSAGE_CHARS = 4000
_MOST_MESSAGES = 20  # of a turn, which otherwise continues as another
REPLAY, _REPLAYED = "replay", "_replayed"  # in an address, and its table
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


def transcript(page: Page, tables: VerifiedTables) -> Context:
    database, route = page.database, page.route
    ids = [find_episode(database.state, route.id or "")]
    sources, replay = ["transcripts"], tables.replays.get(ids[0])
    if route.beside == REPLAY:
        ids, sources = ids * 2, [*sources, _replay_table(database, ids[0], replay)]
    elif route.beside is not None:
        ids, sources = [*ids, find_episode(database.state, route.beside)], sources * 2
    every = [
        _turns(database, source, id_, with_hashes=len(ids) > 1)
        for source, id_ in zip(sources, ids, strict=True)
    ]
    span = page.span(TURNS_PER_PAGE, 0)
    if route.step is not None:
        start = _place_of(every[0], route.step, ids[0]) // len(span) * len(span)
        span = range(start, start + len(span))
    sides = [_side(database, ids[0], every[0], span)]
    if route.beside == REPLAY:
        sides.append(_replay_side(database, sides[0]["episode"], every[1], span, tables))
    elif ids[1:]:
        sides.append(_side(database, ids[1], every[1], span))
    pairs = list(zip_longest(*every))
    context = {
        "sides": sides,
        "rows": [
            (pair, _likeness(*pair) if ids[1:] else None) for pair in pairs[span.start : span.stop]
        ],
        "pager": Pager(span, len(pairs), "turn"),
        "others": _others(database, sides[0]["episode"]),
        "has_replay": bool(replay),
        "first_difference": _first_difference(pairs) if ids[1:] else None,
    }
    if route.q:
        condition = f"episode_id = {literal(ids[0])}"
        context["matches"] = matching_messages(database, condition, route.q, range(_MOST_MATCHES))
    return context


def _replay_table(database: Database, episode_id: str, messages: list[Message] | None) -> str:
    if not messages:
        raise InputError(f"episode {short(episode_id)} was not replayed: run `view --replay`")
    with RowFile(MessageRow) as rows:
        rows.extend(message_rows(episode_id, messages))
        database.rows(f"CREATE OR REPLACE TEMP TABLE {_REPLAYED} AS {with_times(rows.query())}")
    return _REPLAYED


def _replay_side(
    database: Database, episode: Record, turns: list[Turn], span: range, tables: VerifiedTables
) -> Context:
    if shown := [message for turn in turns[span.start : span.stop] for message in turn.messages]:
        _add_texts(database, _REPLAYED, "true", None, shown)
    grading = Grading(episode["episode_id"], episode["tries"], episode["regrades"])
    return {
        "episode": episode,
        "is_replay": True,
        "is_observed": False,
        "audited": (tables.audited or {}).get(grading),
        "began": turns[0].began,
        "ends_here": span.stop >= len(turns),
        "events_left_out": 0,
    }


def _turns(database: Database, source: str, episode_id: str, *, with_hashes: bool) -> list[Turn]:
    """All of them, without their texts."""
    rows = database.rows(f"""
        SELECT * EXCLUDE (text, episode_id, entry) {", hash(text) AS hash" if with_hashes else ""}
        FROM {source} WHERE episode_id = {literal(episode_id)} ORDER BY n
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
    """Fills in the turns of `span`, and returns what else is said of the episode."""
    own = f"episode_id = {literal(episode_id)}"
    [episode] = database.rows(f"FROM episodes WHERE {own}").records()
    flags = database.rows(f"FROM flags WHERE {own}").records()
    shown, events_left_out = turns[span.start : span.stop], 0
    if shown:
        messages = [message for turn in shown for message in turn.messages]
        _add_texts(database, "transcripts", own, episode["tries"] - 1, messages)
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
        "is_replay": False,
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


def _add_texts(
    database: Database, source: str, own: str, try_number: int | None, messages: list[Record]
) -> None:
    """Reads only the start and the end of a long text."""
    half = MOST_MESSAGE_CHARS // 2
    of_try = "false" if try_number is None else f"try_number = {try_number}"
    rows = database.rows(f"""
        SELECT length(text) AS length, latency_sec,
            if(length > {2 * half}, left(text, {half}), text) AS head,
            if(length > {2 * half}, right(text, {half}), '') AS tail
        FROM {source}
        LEFT JOIN (
            SELECT n AS call, latency_sec FROM model_calls WHERE {own} AND {of_try}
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
        SELECT episode_id, sweep, agent, model, attempt, reward, status,
            if(episode_id = {source}, 'its source', if(fork_of = {id_}, 'its fork', NULL))
                AS relation
        FROM episodes
        WHERE task = {literal(episode["task"])} AND episode_id <> {id_} AND tries > 0
        ORDER BY relation NULLS LAST, agent <> {literal(episode["agent"])}, agent, model, attempt,
            episode_id
        LIMIT {_MOST_OTHERS}
    """).records()
