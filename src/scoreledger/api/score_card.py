"""What a published report claims of each agent, and how its reader can audit that.

`report --format markdown` writes a score card. For each agent it gives the version, the model
requested and the one that answered, the settings, the budget, each task's digest, every attempt
with its ending, and the best submission to each task. It marks a reward that was earned at a
timeout, and lists each exclusion with its author and reason.

It compares each sweep's first arm or agent with the others, unless that makes more than ten
comparisons. It ends with the checkpoint and the commands to export and audit the claim, and says if
it leaves out other attempts. With `--kind`, you get only that table.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec

from scoreledger.api import display_names
from scoreledger.api.display_names import series_names, task_names, variant_among
from scoreledger.api.episode_payloads import Contents, EpisodeReader, Payloads
from scoreledger.api.published_projections import recompute_commands
from scoreledger.api.reports import Report
from scoreledger.errors import InputError
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.contents import other_attempts
from scoreledger.ledger.checkpoints import Note
from scoreledger.projections.comparison import Comparison, compare_sides
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import BUDGET, EVIDENCE_POOL, make_groups
from scoreledger.projections.sides import as_side, comparable_episodes, variants_by_sweep
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.concurrency import run_blocking

CHECKPOINT_FILE = "checkpoint.txt"
_BUNDLE_FILE = "scores.zip"
_MOST_QUOTED_BYTES = 2**20
_MOST_COMPARISONS = 10
_CLAIM = f"""
    hash(agent, agent_digest, agent_version, model, settings, isolation, arm, split,
        {EVIDENCE_POOL})
"""


@dataclass(frozen=True)
class AuditInstructions:
    """How the reader of a report can check it."""

    checkpoint: Note
    covers_all: bool  # whether the checkpoint is later than every event that the report uses
    export: str | None  # the command that writes the bundle, for the lab's owner
    audit: str  # the command that audits it, for anyone
    recompute: str  # the commands that recompute its projections from the bundle, if any do
    unchecked: list[str]  # the projections that the bundle cannot recompute


def audit_instructions(
    source: Source, report: Report, payloads: Payloads, tags: Sequence[str] = ()
) -> AuditInstructions:
    """The export is of one sweep only if a published checkpoint covers it, since a partial
    bundle can be checked against no other."""
    database, selection = report.database, report.selection
    [(end,)] = database.rows(f"""
        SELECT coalesce(max(seq) + 1, 0) FROM events
        WHERE episode_id IS NOT NULL AND {selection.condition}
    """).values
    key, bundle, export, note = str(payloads.keys[-1]), _BUNDLE_FILE, None, payloads.anchor
    if isinstance(database.as_of, Note):
        note = database.as_of
    published = _published_checkpoints(database)
    shown = [table.name for table in report.projections(range(0))[0]]
    carried = [] if isinstance(source.place, Path) else shown
    checkable = list(database.publishable(carried, selection).texts) if carried else []
    anchored = f" --checkpoint {CHECKPOINT_FILE}"
    if isinstance(source.place, Path):
        bundle = source.place.name
        if database.is_partial and not database.as_of:
            note, anchored = (published[-1], anchored) if published else (note, "")
    else:
        only = ""
        published = [one for one in published if one.checkpoint.size >= end]
        if published and not database.as_of:
            note = published[0]
            if selection.sweep is not None and not selection.sweep.startswith("-"):
                only = f" {shlex.quote(selection.sweep)}"
        export = f"scoreledger export{only} --output {_BUNDLE_FILE}"
        export += "".join(f" --projection {shlex.quote(name)}" for name in checkable)
    bundle = shlex.quote(f"./{bundle}" if bundle.startswith("-") else bundle)
    audit = f"scoreledger audit {bundle} --key {key}{anchored}"
    recompute = recompute_commands(report, tags, bundle, checkable, CHECKPOINT_FILE)
    unchecked = [name for name in shown if name not in checkable]
    return AuditInstructions(note, note.checkpoint.size >= end, export, audit, recompute, unchecked)


def _published_checkpoints(database: Database) -> list[Note]:
    rows = database.rows("""
        SELECT body ->> 'text' FROM events
        WHERE type = 'checkpoint' AND (body ->> 'published') = 'true' ORDER BY seq
    """)
    return [Note.parse(text, "a published checkpoint") for (text,) in rows.values]


@dataclass(frozen=True)
class Claim:
    """What a score card says of one agent."""

    name: str
    agent: AgentRecord | Literal["redacted", "unreadable"]
    # Each with its `task_name`, the tries that it replaced as `earlier`, and its `exclusion`.
    episodes: list[Record]
    best_submissions: list[Record]  # one for each judged task


@dataclass(frozen=True)
class ScoreCard:
    """All that it takes to judge a report's scores and to check them."""

    report: Report
    other_attempts: int  # by the same agent, task and budget, which the selection leaves out
    comparisons: list[tuple[str, Comparison | str]]  # each title's, or why there is none
    claims: list[Claim]
    contents: Contents  # of the best submissions that are small enough to quote
    audit: AuditInstructions


def score_card(source: Source, report: Report, tags: Sequence[str] = ()) -> ScoreCard:
    database, state = report.database, report.database.state
    make_groups(database, report.selection)
    episodes, bests = _claimed_episodes(database), _best_submissions(database)
    by_agent = [list(group) for _, group in groupby(episodes, lambda one: one["claim"])]
    firsts = [own[0] for own in by_agent]
    agent_refs = [state.specs[one["episode_id"]].agent_ref for one in firsts]
    quoted = [one for one in bests if one["size"] <= _MOST_QUOTED_BYTES]
    reader = EpisodeReader(source, database, {one["episode_id"] for one in quoted})
    payloads = run_blocking(reader.read([*agent_refs, *(one["ref"] for one in quoted)]))

    names = series_names(list(map(_labels, by_agent)), with_budget=False)
    claims = [
        Claim(
            name,
            _decode_agent(payloads.contents[ref]),
            own,
            [one for one in bests if one["claim"] == own[0]["claim"]],
        )
        for name, ref, own in zip(names, agent_refs, by_agent, strict=True)
    ]
    left_out = other_attempts(state, report.selection.episodes or state.episodes)
    audit = audit_instructions(source, report, payloads, tags)
    return ScoreCard(report, len(left_out), _comparisons(report), claims, payloads.contents, audit)


def _labels(episodes: list[Record]) -> Record:
    evidence = "+".join(sorted({one["evidence"] for one in episodes}))
    shared = set.intersection(*(set(display_names.tags(one["tags"])) for one in episodes))
    return episodes[0] | {
        "position": None,
        "history": None,
        "evidence": evidence,
        "tags": episodes[0]["split"],
        "shared_tags": shared,
    }


def _comparisons(report: Report) -> list[tuple[str, Comparison | str]]:
    """Compares each sweep's first arm or agent with the others, unless there are many."""
    database, (chosen, sweep, *_) = report.database, report.selection
    episodes = [
        one | {"sweep": sweep or one["sweep"]}
        for one in comparable_episodes(database)
        if chosen is None or one["episode_id"] in chosen
    ]
    rivals = [(first, one) for first, *others in variants_by_sweep(episodes) for one in others]
    variant_of = variant_among(episodes)

    def name(one: Record) -> str:
        words = (one["agent"], one["model"], variant_of(one))
        return str(one["arm"] or " · ".join(filter(None, words)))

    found: list[tuple[str, Comparison | str]] = []
    for a, b in rivals if len(rivals) <= _MOST_COMPARISONS else ():
        model = f", with {b[-1]['model']}" if b[-1]["arm"] and b[-1]["model"] else ""
        title = f"{a[0]['sweep']}: {name(b[0])} against {name(a[0])}{model}"
        try:
            sides = (as_side(database, name(s[0]), s, is_arm=bool(s[0]["arm"])) for s in (a, b))
            found.append((title, compare_sides(database, *sides)))
        except InputError as error:
            found.append((title, str(error)))
    return found


def _decode_agent(data: bytes | None) -> AgentRecord | Literal["redacted", "unreadable"]:
    if data is None:
        return "redacted"
    try:
        return msgspec.json.decode(data, type=AgentRecord)
    except msgspec.DecodeError:
        return "unreadable"


def _claimed_episodes(database: Database) -> list[Record]:
    """Every episode in `_groups`. Those of one `claim` come together."""
    episodes = database.rows(f"""
        SELECT {_CLAIM} AS claim, _groups.*, earlier, exclusion
        FROM _groups LEFT JOIN (
            SELECT episode_id, list((cause, reward) ORDER BY try_number)[:-2] AS earlier
            FROM tries GROUP BY episode_id HAVING count(*) > 1
        ) USING (episode_id)
        LEFT JOIN (
            SELECT episode_id, arg_max({{author: author, reason: reason}}, seq) AS exclusion
            FROM corrections WHERE kind = 'excluded' GROUP BY episode_id
        ) USING (episode_id)
        ORDER BY agent, model, arm, arm_version, claim, stream NULLS FIRST, position, task,
            {", ".join(BUDGET)}, attempt, planned_at
    """).records()
    names = task_names(episodes)
    return [one | {"task_name": name} for one, name in zip(episodes, names, strict=True)]


def _best_submissions(database: Database) -> list[Record]:
    """For each claim and task in `_groups`, the submission that earned the highest reward."""
    return database.rows(f"""
        WITH winners AS (
            SELECT {_CLAIM} AS claim, episode_id, task, reward, tries - 1 AS try_number
            FROM _groups
            WHERE counts AND NOT disqualified AND reward IS NOT NULL AND evidence = 'judged'
            QUALIFY 1 = row_number()
                OVER (PARTITION BY claim, problem ORDER BY reward DESC, episode_id)
        ),
        graded AS (SELECT episode_id, grading.submission AS n FROM log.results)
        FROM winners JOIN graded USING (episode_id) JOIN (
            SELECT episode_id, (body ->> 'n')::BIGINT AS n, (body ->> 't')::DOUBLE AS t,
                body ->> 'content_ref' AS ref, (body ->> 'size')::BIGINT AS size
            FROM events SEMI JOIN winners USING (episode_id, try_number) WHERE type = 'submission'
        ) USING (episode_id, n)
        ORDER BY task, episode_id
    """).records()
