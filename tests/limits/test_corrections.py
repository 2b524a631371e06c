"""Corrections, ids and failure rules."""

import duckdb
import pytest
from msgspec.structs import replace

from scoreledger import InputError
from scoreledger.api.corrections import author_and_reason
from scoreledger.api.redact import redact
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.projections.failure_rules import read_own_rules
from tests.limits.table import is_the_most, row, takes_and_refuses
from tests.support.jobs import Job
from tests.support.logs import SPEC, Log


@row("An `--author`, and a `--reason`")
def test_authors_and_reasons(limit):
    author, reason = limit
    is_the_most(lambda n: author_and_reason("x" * n, "why"), author)
    is_the_most(lambda n: author_and_reason("Ana", "x" * n), reason)


@row("The text of `redact --containing`")
def test_redacted_text(tmp_path, limit):
    for chars, said in ((limit - 1, "would match nearly all"), (limit, "no lab")):
        with pytest.raises(InputError, match=said):
            redact(LabFolder(tmp_path / "none"), containing=["x" * chars], dry_run=True)


@row("The start of an id")
def test_starts_of_ids(limit):
    log, state, id_ = Log(), LabState(), "0123456789abcdef"
    log.add("sweep.t", ev.SweepPlanned("other", 1, RetryPolicy(), Pacing()))
    log.add("sweep.t", ev.SweepEpisode(replace(SPEC, id=id_)))
    for record in log.records:
        state.apply(record.event())
    takes_and_refuses(lambda n: find_episode(state, id_[:n]), limit, limit - 1)


@row("Failure rules of your own")
def test_number_of_rules(tmp_path, limit):
    def read(count):
        rule = '[[rule]]\ncategory = "provider"\npattern = "x"\n'
        (tmp_path / "failures.toml").write_text(rule * count)
        return read_own_rules(tmp_path, duckdb.connect())

    assert len(read(limit).rules) == limit
    assert f"<= {limit}" in read(limit + 1).problem


@row("What a failure's marker quotes")
def test_markers(project, limit):
    job = Job(project.root / "job")
    job.trial("task", exception=("ApiRateLimitError", "rate limit " + "x" * limit))
    project.cli("import", job.finish())
    [evidence] = project.column("SELECT evidence FROM failures")
    quoted = [one["text"].replace(" ... ", "") for one in evidence]
    assert max(len(text.removeprefix("ApiRateLimitError: ")) for text in quoted) == limit
