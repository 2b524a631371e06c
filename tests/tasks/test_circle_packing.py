import runpy

import pytest

from tests.support.project import PYTHON, REPOSITORY

TASK = REPOSITORY / "tasks" / "circle-packing"
grade = runpy.run_path(TASK / "tests" / "score.py")["grade"]
OTHERS = "[0.75, 0.25, 0.25], [0.25, 0.75, 0.25]"


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ("[0.25000000000000000000001, 0.25, 0.25]", "overlap"),
        ("[0.24999999999999999999999, 0.25, 0.25]", "sticks out"),
        ("[0.25, 0.25, 0]", "no radius"),
        ("[0.25, 0.25, -0.25]", "outside 0 to 1"),
        ("[0.25, 0.25, NaN]", "three finite numbers"),
        ("[0.25, 0.25, Infinity]", "three finite numbers"),
        ("[0.25, 0.25, true]", "three finite numbers"),
        ('[0.25, 0.25, "0.25"]', "three finite numbers"),
        ("[0.25, 0.25, 1e-999999999]", "decimal places"),
        ("[0.25, 0.25, 0.25], [0.75, 0.75, 0.25]", "with 3 circles"),
        ("[" * 5000, "not JSON"),
    ],
    ids=range(11),
)
def test_the_scorer_is_not_fooled(tmp_path, first, reason):
    (tmp_path / "solution").write_text(f'{{"circles": [{first}, {OTHERS}]}}')
    result = grade(tmp_path / "solution")
    assert result["reward"] == 0
    assert reason in result["reason"]


def test_the_reference_scores_exactly_three_quarters(project):
    command = f"bash {TASK}/solution/solve.sh"
    assert project.rows("run", "circle-packing", "--local", "--command", command)[0]["mean"] == 0.75


def test_the_example_agent_beats_0_79(project):
    command = f"{PYTHON} {REPOSITORY}/examples/hill_climb.py"
    assert project.rows("run", "circle-packing", "--local", "--command", command)[0]["mean"] > 0.79
    assert project.rows("sweep", REPOSITORY / "examples" / "sweep.toml", "--dry-run")
