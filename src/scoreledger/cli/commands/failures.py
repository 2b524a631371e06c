"""The command that says why episodes failed, and what to fix first."""

from itertools import groupby
from typing import Annotated

import typer

from scoreledger import text
from scoreledger.api.labels import cohort_titles
from scoreledger.api.tables import open_database
from scoreledger.cli import options as o
from scoreledger.cli.commands.report import Sweep
from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import is_for_people, show, show_heading, show_paragraph
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.failures.categories import BUILT_IN
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.remedies import METHOD, remedies
from scoreledger.projections.rows import Record, Rows
from scoreledger.projections.selection import Selection

_EPISODES_SHOWN = 20  # of each category
_EVIDENCE_CHARS = 110


def show_failures(
    database: Database, selection: Selection, category: str | None, output: Format, *, summary: bool
) -> None:
    chosen = _checked(database, category)
    only = f"AND category = {literal(chosen)}" if chosen else ""
    episodes = database.rows(f"FROM failures WHERE {selection.condition} {only}")
    if not (summary or is_for_people(output)):
        show(episodes, output)
        return
    ranked = remedies(database, selection)
    records = [one for one in ranked.records() if chosen in (None, one["category"])]
    if not is_for_people(output):
        show(Rows.of(ranked.columns, records), output)
        return
    [(unjudged,)] = database.rows(f"""
        SELECT count(*) FROM log.outcomes WHERE {selection.condition} AND counts AND lacks_primary
    """).values
    if unjudged:
        say(
            f"note: for {text.counted(unjudged, 'episode')} with several rewards, this lists only "
            "those that fail by all: choose one with --reward NAME"
        )
    if not episodes.values:
        say(f"no episode is under {chosen}" if chosen else "no episode has failed")
        return
    by_id = {one["episode_id"]: one for one in episodes.records()}
    listed = {id_ for one in records for id_ in one["episode_ids"]}
    for title, group in groupby(zip(cohort_titles(records), records, strict=True), lambda p: p[0]):
        categories = [record for _, record in group]
        _show_remedies(title, categories, output)
        for one in () if summary else categories:
            members = [by_id[id_] for id_ in one["episode_ids"]]
            _show_evidence(one["category"], members, output, is_whole=bool(chosen))
    if not summary and (forks := [one for id_, one in by_id.items() if id_ not in listed]):
        _show_evidence("failed forks", forks, output)
    if any(one["points_high"] is not None for one in records):
        show_paragraph(METHOD, output)


def _checked(database: Database, category: str | None) -> str | None:
    known = [one.name for one in (*BUILT_IN, *database.own_rules.categories)]
    if category is not None and (category := category.strip().lower()) not in known:
        fix = did_you_mean(category, known, f"choose from {', '.join(known)}")
        raise InputError(f"no category {category!r}: {fix}")
    return category


def _show_remedies(title: str, categories: list[Record], output: Format) -> None:
    first = categories[0]
    show_heading(f"{title}: {first['scored']} of {first['of_episodes']} scored", output)
    lines = [
        [one["category"], one["episodes"], _fault(one), _points(one), one["remedy"]]
        for one in categories
    ]
    show(Rows(("category", "episodes", "fault of", "points to win", "remedy"), lines), output)
    if any(one["remedy"] and one["points_high"] is None for one in categories):
        why = "too few episodes had a fair chance, or their rewards are all the same"
        show_paragraph(f"There is no ranking: {why}.", output)


def _fault(category: Record) -> str:
    if category["undecided"] == category["episodes"]:
        return "unknown"
    return str(category["fault"]) + (
        f"; unknown for {category['undecided']:,}" if category["undecided"] else ""
    )


def _points(category: Record) -> str | None:
    if category["points_high"] is None:
        return None
    low, high = (float(f"{category[end]:.2g}") for end in ("points_low", "points_high"))
    return f"{text.number(low)} to {text.number(high)}"


def _show_evidence(
    title: str, episodes: list[Record], output: Format, *, is_whole: bool = False
) -> None:
    shown = episodes if is_whole else episodes[:_EPISODES_SHOWN]
    hint = "all: --format json" if " " in title else f"all: --category {title}"
    more = f" ({len(shown)} of {len(episodes):,}; {hint})" if len(shown) < len(episodes) else ""
    show_heading(title + more, output)
    lines = []
    for episode in shown:
        names = [short(episode["episode_id"]), episode["task"]]
        for marker in episode["evidence"] if is_whole else episode["evidence"][:1]:
            said = " ".join(marker["text"].split())
            if not is_whole and len(said) > _EVIDENCE_CHARS:
                said = f"{said[: _EVIDENCE_CHARS // 2]} ... {said[-_EVIDENCE_CHARS // 2 :]}"
            lines.append([*names, _place(marker), said])
            names = ["", ""]
    show(Rows(("", "", "", ""), lines), output)


def _place(marker: Record) -> str:
    if marker["file"]:
        return str(marker["file"]) + (f":{marker['line']}" if marker["line"] else "")
    return "" if marker["event"] is None else f"event {marker['event']}"


def failures(
    sweep: Sweep = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one, with all its episodes.")
    ] = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="A row for each category, not each episode.")
    ] = False,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Say why episodes failed, and what to mend first.

    Examples:
      scoreledger failures
      scoreledger failures --sweep nightly --category provider
    """
    from scoreledger.api.tables import select

    database = open_database(lab, as_of, reward=reward, needs_rules=True)
    show_failures(database, select(database, sweep), category, output, summary=summary)
