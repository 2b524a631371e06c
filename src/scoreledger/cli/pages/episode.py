"""The pages of one episode and of one submission."""

import asyncio
import os
import shlex
from pathlib import Path

from scoreledger.cli.pages import contents
from scoreledger.cli.pages.charts import Chart, Series, time_unit
from scoreledger.cli.pages.entries import in_words
from scoreledger.cli.pages.view import Context, Pager, View
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.host.remote import RemoteLab
from scoreledger.ledger.source import Source
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Record
from scoreledger.projections.views.episodes import Dossier, dossiers
from scoreledger.projections.views.stored import Contents, Errand, sent
from scoreledger.projections.views.timeline import Timeline, timeline_page

MOST_ENTRY_CHARS = 8000
_MOST_SHOWN_BYTES = 32 * 2**20


def episode(view: View, source: Source) -> Context:
    database, route = view.database, view.route
    id_, span = find_episode(database.state, route.id or ""), view.span(100, 0)
    timeline = timeline_page(database, id_, route.kind, span, newest_first=route.order == "newest")
    audit = f"scoreledger audit {short(id_)} --lab {lab_argument(source)}"
    found = episode_context(dossiers(database, [id_])[id_], timeline, MOST_ENTRY_CHARS)
    return found | {"pager": Pager(span, timeline.total, "entry"), "audit": audit}


def episode_context(dossier: Dossier, timeline: Timeline, most_chars: int) -> Context:
    return {
        "episode": dossier.episode,
        "failure": dossier.failure,
        "chart": _chart(dossier) if dossier.scores else None,
        "entries": [(row, in_words(row, most_chars)) for row in timeline.entries],
        "total": timeline.total,
    }


def submission(view: View, source: Source) -> Context:
    found = find_submission(view.database, view.route.id, view.route.event)
    refs = shown_refs(found, _MOST_SHOWN_BYTES)
    stored = asyncio.run(Errand(source, view.database, [found["episode_id"]]).run(refs))
    return submission_context(view.database, found, stored.contents)


def find_submission(database: Database, episode_id: str | None, event: int | None) -> Record:
    id_ = find_episode(database.state, episode_id or "")
    if event is None or not (found := sent(database, [id_], f"index = {event}")):
        raise InputError(f"episode {short(id_)} has no such submission: choose one in its timeline")
    return found[0]


def shown_refs(found: Record, most_bytes: int) -> set[str]:
    pairs = ((found["ref"], found["size"]), (found["previous_ref"], found["previous_size"]))
    return {ref for ref, size in pairs if ref and size <= most_bytes}


def submission_context(database: Database, found: Record, stored: Contents) -> Context:
    before, after = (
        None if (data := stored.get(ref)) is None else contents.readable(data)
        for ref in (found["previous_ref"], found["ref"])
    )
    difference = None
    if before and after and "binary" not in (before.form, after.form):
        difference = contents.difference(before, after)
    tries = database.state.episodes[found["episode_id"]].tries
    return {
        "sent": found,
        "task": database.state.specs[found["episode_id"]].task,
        "has_tries": len(tries) > 1,
        "content": after,
        "redaction": database.state.redacted.get(found["ref"]),
        "before": before,
        "difference": difference,
    }


def _chart(dossier: Dossier) -> Chart:
    scores, used = dossier.scores, dossier.episode["used_sec"] or 0
    end = max(used, scores[-1]["t"])
    unit, unit_name = time_unit(end)
    x, best = [one["t"] / unit for one in scores], [one["best"] for one in scores]
    series = [
        Series("Best so far", 0, "steps", [*x, end / unit], [*best, best[-1]]),
        Series("Each submission", 1, "dots", x, [one["score"] for one in scores]),
    ]
    marks = [(mark["t"] / unit, "interrupted") for mark in dossier.marks]
    return Chart(f"Budget used ({unit_name})", "Score", series, marks=marks)


def lab_argument(source: Source) -> str:
    if isinstance(source.place, RemoteLab):
        return shlex.quote(source.place.location)
    place = source.place if isinstance(source.place, Path) else source.place.root
    return shlex.quote(min(str(place), os.path.relpath(place), key=len))
