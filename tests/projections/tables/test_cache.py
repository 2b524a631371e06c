import asyncio
import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from scoreledger import InputError, Lab, VerificationError
from scoreledger.api.verify import open_source
from scoreledger.lab.cache import write_lock
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.ledger import parallel_parsing, verifier
from scoreledger.ledger.sql import connect
from scoreledger.projections.database import Database
from scoreledger.projections.headline import headlines
from scoreledger.projections.report import episode_report
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables import cache, loader
from scoreledger.projections.tables.schema import TABLES
from tests.support.golden import GOLDEN, unpack_lab


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.setattr(loader, "WORTH_CACHING", 0)
    monkeypatch.setattr(cache, "_SMALLEST_SEGMENT", 0)
    unpack_lab(project)
    return LabFolder(project.lab)


def database(lab, *, cached=True):
    """A reader that brings its own key trusts no cache."""
    return asyncio.run(Database.of(Source(lab, None if cached else lab.read_public_key())))


def tables(database, names=TABLES):
    return {name: database.rows(f"FROM {name}") for name in names}


def files(lab):
    return {path.name: path.stat().st_mtime_ns for path in lab.cache.iterdir()}


def test_a_cache_built_in_steps_gives_the_tables_of_a_replay(lab, project):
    expected, latest = tables(database(lab, cached=False)), lab.checkpoint.read_text()
    assert not lab.cache.exists()
    logged = [event.body.text for event in project.events("checkpoint")]
    most_segments = 0
    for checkpoint in [logged[0], logged[-6], logged[-4], latest]:
        lab.checkpoint.write_text(checkpoint)
        assert tables(database(lab)) == expected
        most_segments = max(most_segments, len(list(lab.cache.glob("*.events.parquet"))))
    assert most_segments > 1

    before = files(lab)
    shutil.rmtree(lab.run)
    warm = database(lab)
    assert files(lab) == before
    assert not (lab.run / "server.conf").exists(), "a warm read needs no server"
    shutil.rmtree(lab.cache)
    assert tables(warm) == expected
    assert len(warm.state.episodes) == len(expected["episodes"].values)


def test_new_events_extend_it_and_a_redaction_leaves_no_text_in_it(lab, project):
    database(lab)
    [first] = lab.cache.glob("*.events.parquet")
    agent = project.local("""submit("return {'reward': 1, 'reason': 'top ' + 'secret'}")""")
    project.cli("run", project.task("other"), *agent)
    [extended] = lab.cache.glob("*.events.parquet")  # too small for the command to have begun
    assert extended != first
    names = ("episodes", "submissions")
    assert tables(database(lab), names) == tables(database(lab, cached=False), names)

    def files_with_the_secret():
        query = "FROM '{}' AS row WHERE contains(row::VARCHAR, 'top secret')"
        paths, connection = lab.cache.glob("*.parquet"), connect()
        return [path for path in paths if connection.sql(query.format(path)).fetchall()]

    assert files_with_the_secret()
    shutil.copytree(lab.cache, stale := project.root / "stale")
    project.cli("redact", "--containing", "top secret", "--reason", "private")
    assert not lab.cache.exists()
    stale.rename(lab.cache)  # as if a reader had been writing it just then
    assert project.column("SELECT reason FROM episodes WHERE task = 'other'") == ["[redacted]"]
    assert files(lab)
    assert not files_with_the_secret()


def test_neither_an_edited_cache_nor_an_edited_store_is_believed(lab, project):
    rewards = project.column("SELECT reward FROM episodes")
    [results] = lab.cache.glob("*.results.parquet")
    forged = project.root / "forged.parquet"
    project.sql(f"COPY (SELECT * REPLACE (99 AS reward) FROM '{results}') TO '{forged}'")
    results.write_bytes(forged.read_bytes())
    assert project.column("SELECT reward FROM episodes") == rewards

    [block] = lab.log_blocks()
    times = block.stat().st_atime_ns, block.stat().st_mtime_ns
    block.write_bytes(block.read_bytes().replace(b'"score":0.25', b'"score":9.25'))
    os.utime(block, ns=times)
    with pytest.raises(VerificationError):
        database(lab)


@pytest.mark.parametrize("make", [episode_report, headlines])
def test_a_report_is_worked_out_again_only_when_it_may_differ(lab, project, make):
    worked_out = []

    def counting(*given):
        worked_out.append(given)
        return make(*given)

    def is_worked_out(**selection):
        worked_out.clear()
        rows = database(lab).summary(counting, Selection(**selection))
        assert rows.records() == make(database(lab, cached=False), Selection(**selection)).records()
        return bool(worked_out)

    assert (is_worked_out(), is_worked_out()) == (True, False)
    [answer] = lab.cache.glob("*.answer")
    answer.write_bytes(answer.read_bytes().replace(b"judged", b"forged"))
    assert is_worked_out()
    scored = project.column("SELECT episode_id FROM episodes WHERE reward IS NOT NULL")
    assert is_worked_out(episodes=scored[:1])
    project.write(
        "lab/projections/failures.toml", 'rule = [{category = "provider", pattern = "."}]'
    )
    assert is_worked_out()
    project.cli("exclude", scored[0], "--reason", "a test")
    assert is_worked_out()
    assert not answer.exists()


def test_a_trace_frame_has_each_submission_beside_its_own_episode(lab, project):
    having = "SELECT DISTINCT episode_id FROM submissions ORDER BY ALL"
    project.cli("exclude", project.column(having)[0], "--reason", "a test")
    expected = project.sql("""
        SELECT coalesce(key, episode_id) || '#t' || n AS key, episode_id, task, n, t
        FROM submissions JOIN episodes USING (episode_id) WHERE NOT excluded ORDER BY episode_id, n
    """)
    assert len({row["episode_id"] for row in expected}) > 2
    assert Lab(lab.root).df("trace")[list(expected[0])].to_dict("records") == expected


def test_a_second_process_reads_a_long_log_and_finds_its_damage(lab, monkeypatch):
    expected = tables(database(lab, cached=False), ["events"])
    monkeypatch.setattr(parallel_parsing, "WORTH_A_SECOND_PROCESS", 1)
    monkeypatch.setattr(verifier, "parse_record", None)  # so this process cannot
    assert tables(database(lab), ["events"]) == expected
    [block] = lab.log_blocks()
    block.write_bytes(block.read_bytes().replace(b'"score":0.25', b'"score":9.25', 1))
    with pytest.raises(VerificationError, match="lost or damaged message"):
        database(lab)


def test_a_reader_does_not_wait_for_the_one_that_writes(lab):
    with write_lock(lab) as may_write:
        assert may_write
        assert database(lab).rows("FROM tries").values
        assert not lab.cache.exists()


def test_the_tables_as_they_stood_at_a_checkpoint_or_a_time(lab, project):
    published, python = GOLDEN / "format-1" / "published.txt", Lab(lab.root)
    now = python.sql("FROM episodes")
    [then] = project.rows(
        "sql",
        "SELECT list(reward) AS rewards, sum(regrades) AS n FROM episodes",
        "--as-of",
        published,
    )
    assert then == {"rewards": list(now.original_reward[:-3]), "n": 0}
    assert now.regrades.sum() > 0

    [first] = project.column("SELECT min(time) FROM submissions")
    query = "SELECT status, used_n_submissions FROM episodes"
    assert python.sql(query, as_of=first).values.tolist() == [["running", 1]]
    in_another_zone = f"{first + timedelta(hours=2, microseconds=-1)}+02:00"
    assert python.sql(query, as_of=in_another_zone).values.tolist() == [["running", 0]]

    with pytest.raises(InputError, match="the log begins at"):
        python.df(as_of="2020-01-01")
    with pytest.raises(InputError, match="neither a file"):
        python.df(as_of="yesterday")
    with pytest.warns(match="there was no lab"), Lab(project.root / "other") as other:
        foreign = other.checkpoint()
    with pytest.raises(InputError, match="a checkpoint of another lab"):
        python.df(as_of=foreign)
    lines = published.read_text().split("\n")
    lines[2] = str(int(lines[2]) - 1)
    with pytest.raises(VerificationError, match="rewritten"):
        python.df(as_of="\n".join(lines))


def test_folding_the_events_again_gives_the_same_tables_even_for_part_of_a_lab(lab, project):
    [name] = project.column("SELECT DISTINCT sweep FROM episodes WHERE stream IS NOT NULL")
    project.cli("export", name, "--output", "part.zip")
    later, key = datetime(9999, 1, 1, tzinfo=UTC), GOLDEN / "format-1" / "published.txt"
    names = ("tries", "submissions", "corrections", "snapshots")
    sources = [Source(lab), open_source(project.root / "part.zip", None, None)]
    for source in (*sources, open_source(key.with_name("sweep.zip"), str(key), key)):
        now, again = (asyncio.run(Database.of(source, as_of)) for as_of in (None, later))
        assert tables(again, names) == tables(now, names)
        # As of a time, an episode that was running then is shown as running.
        finished = "FROM episodes WHERE status = 'finished'"
        assert again.rows(finished) == now.rows(finished)
        assert now.rows(finished).values
