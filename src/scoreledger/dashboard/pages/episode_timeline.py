"""An episode's timeline: its events and what its agent wrote, in order and in words."""

import json
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from scoreledger import text
from scoreledger.dashboard.page_context import Kind
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record

_SUMMARY_CHARS = 160
_CAUSES = {
    "completed": "it finished by itself",
    "timeout": "its time ran out",
    "budget_exhausted": "its budget ran out",
    "agent_crash": "it crashed",
    "environment": "its environment failed",
    "provider": "the model's provider failed",
    "verifier": "it could not be graded",
    "cancelled": "it was cancelled",
}
_AMONG_STEPS = (
    *("submission", "submissions.reported"),
    *("episode.interrupted", "episode.resumed", "replay"),
)
_SPEAKERS = {"step.agent": "Agent", "step.user": "User", "step.system": "System"}
_SUMMARY_FIELDS = ("message", "text", "error", "output", "arguments", "command", "status")
# Of the episodes in `wanted`. The table `submissions` has a last try's, after any regrade.
VERDICTS = """
    WITH last_tries AS (
        SELECT episode_id, tries - 1 AS try_number
        FROM log.results WHERE episode_id IN (FROM wanted)
    ),
    judged AS (
        SELECT episode_id, try_number, n, score, original_score, valid, error, reason, detail,
            diagnostics
        FROM submissions JOIN last_tries USING (episode_id)
        WHERE episode_id IN (FROM wanted) AND valid IS NOT NULL

        UNION ALL

        SELECT episode_id, try_number, (body ->> 'n')::BIGINT, (body ->> 'score')::DOUBLE AS score,
            score, (body ->> 'valid')::BOOLEAN, body ->> 'error', notes ->> 'reason',
            notes ->> 'detail', notes -> 'diagnostics'
        FROM events ANTI JOIN last_tries USING (episode_id, try_number)
        WHERE type = 'verdict' AND episode_id IN (FROM wanted)
    )
    SELECT episode_id, try_number, n, to_json(judged) AS verdict,
        coalesce(score > coalesce(max(score) OVER earlier, '-inf'), false) AS is_rise
    FROM judged
    WINDOW earlier AS (
        PARTITION BY episode_id, try_number ORDER BY n
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
"""
_WITH_LOGGED = f"""
    WITH own AS (FROM log.events WHERE subject IN (FROM wanted) AND episode_id IS NOT NULL),
    verdicts AS ({VERDICTS}),
    logged AS (
        SELECT episode_id, try_number, seq, index, time, type, body, notes,
            CASE type WHEN 'snapshot' THEN type WHEN 'model.reply' THEN 'call' ELSE 'milestone' END
                AS kind,
            seq < max(seq) FILTER (type = 'regrade.graded')
                OVER (PARTITION BY episode_id, try_number) AS is_overturned
        FROM own
        WHERE type NOT IN ('submission', 'verdict', 'regrade.verdict', 'clock', 'usage', 'trace')
            AND type <> 'model.request'

        UNION ALL BY NAME

        SELECT episode_id, try_number, seq, index, time, type, body, verdict, is_rise,
            'submission' AS kind
        FROM (SELECT *, (body ->> 'n')::BIGINT AS n FROM own WHERE type = 'submission')
        LEFT JOIN verdicts USING (episode_id, try_number, n)

        UNION ALL BY NAME

        SELECT episode_id, seq, time, 'redaction' AS type, 'milestone' AS kind,
            json_object('author', author, 'reason', reason) AS body
        FROM corrections WHERE kind = 'redacted' AND episode_id IN (FROM wanted)
    )
"""
_ENTRIES = f"""
    {_WITH_LOGGED},
    written AS (
        SELECT subject AS episode_id, traces.try_number, seq, n, traces.type, step, file,
            data AS body, 'step' AS kind, own.time AS logged_at,
            try(make_timestamp((traces.time * 1e6)::BIGINT)) AS time
        FROM log.traces JOIN own USING (subject, seq)
    ),
    entries AS (
        SELECT *, time AS place FROM logged
        UNION ALL BY NAME
        -- An agent's clock is not trusted: a step is placed within its try, before it was logged.
        SELECT * EXCLUDE (logged_at, started_at),
            least(logged_at, greatest(started_at, coalesce(time, logged_at))) AS place
        FROM written
        JOIN (
            SELECT episode_id, try_number, time + INTERVAL 1 MICROSECOND AS started_at
            FROM own WHERE type = 'episode.started'
        ) USING (episode_id, try_number)
    )
    SELECT *,
        row_number() OVER (PARTITION BY episode_id ORDER BY place, seq, n) AS number,
        count(*) OVER (PARTITION BY episode_id) AS total,
        count(*) OVER (PARTITION BY episode_id, kind) AS of_kind
    FROM entries
"""


class Timeline(NamedTuple):
    entries: list[Record]
    total: int  # of the kind that was asked for


class Entry(NamedTuple):
    icon: str  # a class of the style sheet
    title: str
    summary: str = ""
    detail: str = ""


def timeline_page(
    database: Database,
    episode_id: str,
    kind: Kind | None,
    span: range,
    *,
    newest_first: bool,
    at: int | None = None,
) -> tuple[Timeline, range]:
    """The entries in `span`, or in the span of that size which holds the event `at`."""
    size = len(span)
    found = f"min(place) FILTER (seq = {'NULL' if at is None else at}) OVER ()"
    rows = database.rows(f"""
        WITH wanted AS ({literals([episode_id])})
        SELECT *, coalesce({found} // {size} * {size}, {span.start}) AS start
        FROM (
            SELECT * REPLACE (
                row_number() OVER (ORDER BY number {"DESC" if newest_first else ""}) - 1 AS place
            )
            FROM ({_ENTRIES}) WHERE {"true" if kind is None else f"kind = '{kind}'"}
        )
        QUALIFY place - start BETWEEN 0 AND {size - 1}
        ORDER BY place
    """).records()
    if not rows:
        return Timeline([], 0), span
    total, first = rows[0]["total" if kind is None else "of_kind"], rows[0]["start"]
    return Timeline(rows, total), range(first, first + size)


def entries_among_steps(
    database: Database, episode: Record, since: datetime | None, until: datetime | None, most: int
) -> Timeline:
    """A last try's submissions, crashes and resumes in that time, which a transcript shows."""
    bounds = [f"time {sign} '{at}'" for sign, at in ((">=", since), ("<", until)) if at]
    rows = database.rows(f"""
        WITH wanted AS ({literals([episode["episode_id"]])})
        SELECT *, count(*) OVER () AS found FROM ({_WITH_LOGGED} FROM logged)
        WHERE {" AND ".join([f"try_number = {episode['tries'] - 1}", *bounds])}
            AND type IN {_AMONG_STEPS}
        ORDER BY seq LIMIT {most}
    """).records()
    return Timeline(rows, rows[0]["found"] if rows else 0)


def abridged_timelines(
    database: Database, episodes: Collection[str], most: int
) -> defaultdict[str, Timeline]:
    """Up to `most` entries of each: its milestones, then its new bests, then its latest."""
    rows = database.rows(f"""
        WITH wanted AS ({literals(episodes)})
        FROM ({_ENTRIES})
        QUALIFY row_number() OVER (
            PARTITION BY episode_id
            ORDER BY kind = 'milestone' DESC, coalesce(is_rise, false) DESC, number DESC
        ) <= {most}
        ORDER BY episode_id, number
    """).records()
    found = defaultdict[str, Timeline](lambda: Timeline([], 0))
    for row in rows:
        found.setdefault(row["episode_id"], Timeline([], row["total"])).entries.append(row)
    return found


def in_words(row: Record, most_chars: int) -> Entry:
    describe = {"step": _step, "submission": _submission, "call": _call}.get(row["kind"], _event)
    icon, title, summary, detail = describe(row)
    line = " ".join(summary[: 4 * _SUMMARY_CHARS].split())
    if len(line) > _SUMMARY_CHARS or len(summary) > 4 * _SUMMARY_CHARS:
        line, detail = f"{line[:_SUMMARY_CHARS]}…", detail or summary
    return Entry(icon, title, line, text.clipped(detail.strip(), most_chars))


def _submission(row: Record) -> Entry:
    title, verdict = f"Submission {row['body']['n']}", row["verdict"]
    if verdict is None:
        return Entry("submission", title, "waiting for its verdict")
    said = [f"scored {text.number(verdict['score'])}" + (", a new best" if row["is_rise"] else "")]
    if verdict["score"] is None:
        said = [f"no score ({verdict['error']})"]
    if verdict["original_score"] != verdict["score"]:
        said[0] += f" ({text.number(verdict['original_score'])} before the regrade)"
    icon = "rise" if row["is_rise"] else "fault" if verdict["error"] else "submission"
    return Entry(icon, title, ": ".join(filter(None, [*said, verdict["reason"]])))


def _call(row: Record) -> Entry:
    body, usage, notes = row["body"], row["body"]["usage"], row["notes"] or {}
    title = f"Model call {body['n']}"
    if body["fault"]:
        return Entry("fault", title, notes.get("detail") or notes.get("reason") or body["fault"])
    said = [body["model"], text.duration(body["latency_sec"])]
    if usage["n_output_tokens"] is not None:
        said.append(f"{usage['n_input_tokens']:,} tokens in, {usage['n_output_tokens']:,} out")
    if usage["cost_usd"] is not None:
        said.append(text.dollars(usage["cost_usd"]))
    return Entry("step", title, ", ".join(filter(None, said)))


def _event(row: Record) -> Entry:
    body, notes = row["body"], row["notes"] or {}
    reason, detail = notes.get("reason") or "", notes.get("detail") or ""
    by = f"by {body.get('author')}: {body.get('reason')}"
    match row["type"]:
        case "episode.imported":
            return Entry("start", "Imported", f"from {body['tool']}'s {body['trial']}", detail)
        case "episode.started":
            title = f"Retry {body['try_number']} started" if body["try_number"] else "Started"
            origin = body.get("origin")
            return Entry(
                "start", title, f"from {short(origin['source']['episode'])}" if origin else ""
            )
        case "trial.started":
            return Entry("start", "Sandbox ready", "", _json(body["setup"]))
        case "agent.started":
            return Entry("start", "Agent started")
        case "episode.interrupted" if body["why"] == "silent":
            return Entry("fault", "Crash", "its runner died or stopped answering")
        case "episode.interrupted":
            return Entry("pause", "Stopped", "its runner was told to stop")
        case "episode.resumed":
            return Entry("start", "Resumed")
        case "replay":
            title = "Caught up by replay" if body["caught_up"] else "Its replay diverged"
            summary = f"after {text.counted(body['calls'], 'logged call')}"
            return Entry("start" if body["caught_up"] else "fault", title, summary)
        case "episode.cancelled":
            return Entry("pause", "Cancelled")
        case "episode.revived":
            return Entry("start", "Queued again")
        case "snapshot":
            held = f"{text.counted(body['files'], 'file')}, {text.size(body['size'])}"
            if body.get("partial"):
                files = text.counted(body["left_out_files"], "file")
                held += f"; left out {files}, {text.size(body['left_out_size'])}"
            return Entry("snapshot", f"Snapshot {body['n']}", held, detail)
        case "snapshots.dropped":
            dropped = text.counted(len(body["indexes"]), "intermediate snapshot")
            return Entry("snapshot", "Snapshots dropped", f"gc removed the files of {dropped}")
        case "submissions.reported":
            points = "\n".join(f"{text.duration(t)}: {text.number(s)}" for t, s in body["points"])
            summary = f"{text.counted(len(body['points']), 'score')}, from the task's own judge"
            return Entry("submission", "Submissions reported", summary, points)
        case "warning":
            return Entry("fault", "Warning", detail or reason or body["code"])
        case "agent.ended":
            code = body.get("exit_code") and f"exit code {body['exit_code']}"
            how = [_CAUSES.get(body["cause"], body["cause"]), body.get("exception_type"), code]
            icon = "end" if body["cause"] == "completed" else "fault"
            return Entry(icon, "Agent ended", ", ".join(filter(None, how)), detail or reason)
        case "episode.graded" | "regrade.graded":
            counted = (
                "" if body.get("submission") is None else f", for submission {body['submission']}"
            )
            summary = f"reward {text.number(body['reward'])}{counted}" + (reason and f": {reason}")
            title = "Graded" if row["type"] == "episode.graded" else "Graded again"
            if row["is_overturned"]:
                return Entry("step", f"{title}, and later overturned", summary, detail)
            return Entry("end", title, summary, detail)
        case "episode.sealed":
            return Entry("end", "Sealed")
        case "dispute":
            return Entry("flag", "Disputed" if body["is_open"] else "Dispute settled", by)
        case "exclusion":
            return Entry("flag", "Excluded" if body["excluded"] else "Reinstated", by)
        case "disqualification":
            return Entry("flag", "Disqualified" if body["disqualified"] else "Requalified", by)
        case "dismissal":
            flags = text.counted(len(body["flags"]), "flag")
            return Entry("flag", f"{'Dismissed' if body['dismissed'] else 'Reopened'} {flags}", by)
        case "review":
            return Entry(
                "step", "Reviewed", f"by {body['model']}: {body['verdict'] or 'unfinished'}"
            )
        case "regrade" | "redaction" | "retry":
            return Entry("flag", row["type"].capitalize(), by)
    return Entry("step", row["type"], "", _json(body))


def _step(row: Record) -> Entry:
    """The data is the agent's, so it may have any shape."""
    kind, data = row["type"], row["body"]
    fields = data if isinstance(data, dict) else {}
    if kind in _SPEAKERS:
        calls = [call for call in _as_list(fields.get("tool_calls")) if isinstance(call, dict)]
        called = [f"{call.get('function_name')} {_line(call.get('arguments'))}" for call in calls]
        seen = fields.get("observation")
        results = _as_list(seen.get("results")) if isinstance(seen, dict) else []
        parts = [
            _block(fields.get("reasoning_content")),
            _block(fields.get("message")),
            *(f"→ {call}" for call in called),
            *(f"← {_block(one.get('content'))}" for one in results if isinstance(one, dict)),
        ]
        title = _SPEAKERS[kind] + ("" if row["step"] is None else f", step {row['step']}")
        summary = "; ".join(called) or _line(fields.get("message"))
        return Entry("step", title, summary, "\n\n".join(filter(None, parts)))
    if kind == "trial.log":
        lines = _block(fields.get("text"))
        return Entry("step", row["file"] or "Log", lines.rstrip().rpartition("\n")[2], lines)
    if kind == "trial.exception":
        return Entry(
            "fault", _line(fields.get("type")) or "Exception", _block(fields.get("message"))
        )
    if kind == "trial.tests":
        return Entry(
            "step", "Tests", f"{fields.get('passed')} passed, {fields.get('failed')} failed"
        )
    main = next((fields[name] for name in _SUMMARY_FIELDS if fields.get(name)), data)
    summary = " ".join(filter(None, [_line(fields.get("name")), _line(main)]))
    return Entry("step", kind, summary, _json(data) if data else "")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _line(value: Any) -> str:
    return text.cell(value) if value else ""


def _block(value: Any) -> str:
    return value if isinstance(value, str) else _json(value) if value else ""


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
