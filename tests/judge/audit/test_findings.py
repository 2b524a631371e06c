import pytest

from scoreledger.judge.audit.findings import compare, runtime_difference
from scoreledger.judge.logged_submissions import LoggedScore
from scoreledger.judge.scoring.scorer import Judgement
from scoreledger.ledger.events import Notes


@pytest.mark.parametrize(
    ("logged", "found", "detail", "excuse", "result"),
    [
        ((1, True, None), (2, True, None), "", "another runtime", "not recomputed"),
        ((1, True, None), (1, True, None), "", "another runtime", "matches"),
        ((0, True, None), (0, False, None), "", None, "mismatch"),
        ((1, True, None), (None, False, "timeout"), "", None, "not recomputed"),
        ((None, False, "memory"), (1, True, None), "", None, "not recomputed"),
        ((None, False, "redacted"), (1, True, None), "", None, "mismatch"),
        ((None, False, "exception"), (None, False, "exception"), "KeyError: 1", None, "matches"),
        ((None, False, "exception"), (None, False, "exception"), "", "withheld", "not recomputed"),
        ((None, False, "timeout"), (None, False, "exception"), "", None, "not recomputed"),
        (*[(None, False, "exception")] * 2, "ImportError: x", None, "not recomputed"),
        ((1, True, None), (None, False, "exception"), "KeyError: 1", None, "mismatch"),
        ((1, True, None), (None, False, "exception"), "ImportError: x", None, "not recomputed"),
    ],
)
def test_only_a_difference_that_nothing_explains_is_a_mismatch(
    logged, found, detail, excuse, result
):
    judgement = Judgement(*found, Notes(detail=detail))
    assert compare(LoggedScore("", 0, *logged), judgement, 0.0, excuse).result == result


def test_a_runtime_differs_by_its_minor_version_or_a_package():
    here = "python==3.12.9 numpy==2.3.1"
    assert runtime_difference("python==3.12.1 numpy==2.3.1", here) is None
    assert runtime_difference("python==3.13.1", here)
    assert runtime_difference("python==3.12.9 numpy==2.3.2", here)
