"""What the pages of transcripts and reviews leave out, with lowered limits."""

import asyncio
from types import SimpleNamespace

import pytest

from scoreledger.dashboard.page_context import Page, Route
from scoreledger.dashboard.pages import long_text, review, transcript
from scoreledger.lab.reader import Source
from scoreledger.projections.database import Database
from tests.limits.table import lower, row
from tests.support.jobs import Job
from tests.support.project import Project

AGENT = """
    events = [("tool.start", {"name": "bash", "arguments": {"command": "ls"}})]
    events += [("tool.end", {"output": "abcde"})]
    for value in (1, 2):
        for kind, data in events:
            must("/events", {"event_type": kind, "data": data})
        submit(value)
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """One episode has a transcript, and two more at its task have none."""
    project = Project(tmp_path_factory.mktemp("reading"))
    project.cli("run", project.task(), *project.local(AGENT))
    job = Job(project.root / "night")
    for attempt in range(2):
        job.trial("numbers", 1.0, attempt=attempt)
    project.cli("import", job.finish())
    return asyncio.run(Database.of(Source.at(project.lab)))


def page(database, **route):
    [(id_,)] = database.rows("SELECT DISTINCT episode_id FROM transcripts").values
    return Page(database, Route(id=id_, **route))


def transcript_page(database, **route):
    return transcript.transcript(page(database, **route), SimpleNamespace(replays={}))


@row("A message in a transcript")
def test_messages(database, monkeypatch, limit):
    lower(monkeypatch, transcript, "MOST_MESSAGE_CHARS", limit, 4)
    ([turn], _), _ = transcript_page(database)["rows"]
    assert [(one["head"], one["tail"]) for one in turn.messages] == [("ls", ""), ("ab", "de")]


@row("A part of that page")
def test_parts(database, monkeypatch, limit):
    lower(monkeypatch, long_text, "PART_CHARS", limit, 3)
    parts = (long_text.long_text(page(database, message=1, part=n)) for n in (1, 2))
    assert [one["pieces"][0][0] for one in parts] == ["abc", "de"]


@row("Matches listed in one transcript")
def test_matches(database, monkeypatch, limit):
    lower(monkeypatch, transcript, "_MOST_MATCHES", limit, 1)
    found = transcript_page(database, q="abc")["matches"]
    assert (len(found.rows), found.messages) == (1, 2)


@row("Episodes offered to read beside one")
def test_others(database, monkeypatch, limit):
    _, last = transcript_page(database)["others"]
    lower(monkeypatch, transcript, "_MOST_OTHERS", limit, 1)
    shown = transcript_page(database, beside=last["episode_id"])
    assert last not in shown["others"] and len(shown["sides"]) == 2


@row("Submissions and resumes among a page's turns")
def test_events(database, monkeypatch, limit):
    lower(monkeypatch, transcript, "_MOST_EVENTS", limit, 1)
    assert transcript_page(database)["sides"][0]["events_left_out"] == 1


@row("Episodes listed as not reviewed")
def test_unreviewed(database, monkeypatch, limit):
    lower(monkeypatch, review, "_MOST_UNREVIEWED", limit, 1)
    shown = review.review(page(database))
    assert (len(shown["unreviewed"]), shown["results"]["not reviewed"]) == (1, 2)
