from importlib import import_module
from pathlib import Path

import pytest

from scoreledger.ledger import traces
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.episode_spec import Pacing
from scoreledger.runner.tasks.task import load_task
from scoreledger.runner.traces import entries
from tests.docs.references import is_a_test
from tests.limits.table import ROWS, TESTED

_SCORERS = (
    "judge/scoring/test_scorer.py::"
    "test_the_episode_goes_on_after_a_scorer_hangs_crashes_or_runs_out_of_memory"
)
# The value in the code, from the rules of a task that sets none, and the test of what happens.
SHOWN_ELSEWHERE = {
    "A submission": (
        lambda rules: rules.max_submission_bytes,
        "runner/episode/test_agent_api.py::test_a_body_over_16_mib_is_refused_before_it_is_sent",
    ),
    "The rate of submissions": (
        lambda rules: rules.min_interval_sec,
        "runner/episode/test_agent_api.py::test_an_agent_that_waits_as_told_is_admitted",
    ),
    "Time for one submission": (lambda rules: rules.scorer_timeout_sec, _SCORERS),
    "Memory": (lambda rules: rules.scorer_memory_mb, _SCORERS),
    "Bytes of a work or state folder": (
        lambda _: Pacing().snapshot_max_bytes,
        "runner/episode/test_partial_snapshots.py::test_what_fits_comes_back_and_a_failure_is_not_the_agent_s",
    ),
    "An entry of a trace, without its repeats": (
        lambda _: entries.MAX_ENTRY_BYTES,
        "runner/traces/test_entries.py::test_an_entry_that_is_too_large_is_marked_and_nothing_refers_to_it",
    ),
    "Blobs": (
        lambda _: contents.MAX_BLOBS,
        "api/test_verify_bad_bundles.py::test_a_directory_of_members_past_the_limit_is_not_read",
    ),
    "A batch of a trace, unpacked": (
        lambda _: traces.MAX_BATCH_BYTES,
        "runner/traces/test_entries.py::test_a_malformed_batch_is_refused",
    ),
}


def test_every_row_has_a_test_and_every_test_a_row():
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.limits.{path.stem}")
    assert sorted(what for what, _ in ROWS) == sorted([*TESTED, *SHOWN_ELSEWHERE])


@pytest.mark.parametrize("what", SHOWN_ELSEWHERE)
def test_a_limit_that_another_test_shows_has_the_page_s_value(project, what):
    value_in, test = SHOWN_ELSEWHERE[what]
    assert value_in(load_task(project.root / project.task()).rules) == dict(ROWS)[what]
    assert is_a_test(test)
