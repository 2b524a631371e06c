"""Which trials are the same episode. The jobs are synthetic, and no lab is needed."""

import json
import shutil
from collections import defaultdict

import pytest

from scoreledger.ledger.fold.lab import LabState
from scoreledger.runner.exchange.find_jobs import discover
from scoreledger.runner.exchange.harbor_import import read_job
from scoreledger.runner.exchange.import_recorder import TrialMatcher
from tests.support.jobs import Job, write

with_and_without_ids = pytest.mark.parametrize("has_ids", [True, False])


@pytest.fixture
def take():
    known = TrialMatcher(LabState())

    def take(path):
        [found] = discover(path).jobs.items()
        matches = known.match(read_job(*found), defaultdict(str))
        for match in matches:
            known.add(match)
        return {match.source.trial: match for match in matches}

    return take


def statuses(matches):
    return sorted(match.status for match in matches.values())


@with_and_without_ids
def test_a_moved_copy_with_its_keys_in_another_order_is_the_same_job(tmp_path, take, has_ids):
    job = Job(tmp_path / "job", has_ids=has_ids)
    name = job.trial("a", 1).name
    job.trial("b", 0)
    assert statuses(take(job.finish())) == ["new", "new"]
    copy = shutil.copytree(job.folder, tmp_path / "elsewhere" / "renamed")
    for path in copy.rglob("*.json"):
        write(path, json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert statuses(take(copy)) == ["there", "there"]
    assert statuses(take(copy / name)) == ["there"]


@with_and_without_ids
def test_jobs_that_reuse_trial_names_stay_apart(tmp_path, take, has_ids):
    for name, reward in {"one": 0, "other": 1}.items():
        job = Job(tmp_path / name, has_ids=has_ids)
        job.trial("alike", 1)
        job.trial("unlike", reward)
        assert statuses(take(job.folder)) == ["new", "new"]
    assert statuses(take(tmp_path / "one")) == statuses(take(tmp_path / "other")) == ["there"] * 2


@with_and_without_ids
def test_attempts_keep_their_numbers_as_a_job_goes_on(tmp_path, take, has_ids):
    job = Job(tmp_path, has_ids=has_ids)
    last, running = job.trial("a", 1, attempt=2).name, job.start("a", attempt=1).name
    before = take(tmp_path)
    first = job.trial("a", 0, attempt=0).name
    job.trial("a", 0, attempt=1)
    after = take(tmp_path)
    assert [after[name].spec.attempt for name in (last, running, first)] == [0, 1, 2]
    assert (before[running].status, after[running].status) == ("interrupted", "new")
    assert before[running].spec.id == after[running].spec.id


def test_a_changed_result_is_noticed_and_a_trial_that_ran_again_is_new(tmp_path, take):
    job = Job(tmp_path)
    name = job.trial("a", 0).name
    take(tmp_path)
    job.trial("a", 1)
    assert statuses(take(tmp_path)) == ["changed"]
    assert statuses(take(tmp_path)) == ["there"]
    job.trial("a", 1, id="another")
    again = take(tmp_path)[name]
    assert (again.status, again.spec.attempt) == ("changed", 2)
