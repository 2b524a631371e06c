"""EdgeBench's scales, from tasks' metadata."""

import math

import pytest

RANKS = {"baseline": 1000, "rank30": 100, "rank1": 10, "super_anchor": 1}
CASES = [
    ("linear", {"lower": -10, "upper": 40}, {-20: 0, 0: 20, 50: 100}),
    ("log_max", {"baseline": 10, "expert": 1000}, {0: 0, 100: 50}),
    ("log_min", {"baseline": 1000, "expert": 10}, {0: 0, 100: 50, 1: 100}),
    ("log1p_max", {"baseline": 2, "upper": 30}, {6: 50}),
    ("log_anchor", {"anchor_raw": 10, "anchor_score": 40}, {100: 80, 1000: 100}),
    ("piecewise_max", {"baseline": -1, "rank30": 1, "rank1": 4, "super_anchor": 8}, {0: 10, 5: 85}),
    ("piecewise_min", RANKS, {0: 0, 55: 50, 2000: 0}),
    ("piecewise_log_min", RANKS, {math.sqrt(10): 90}),
    ("linear", {"lower": 1, "upper": 1}, {2: None}),
    ("linear", {"lower": 0, "upper": '"high"'}, {1: None}),
    ("unheard_of", {}, {1: None}),
]


def test_each_kind_of_scale(project):
    expected = {}
    for number, (kind, anchors, points) in enumerate(CASES):
        metadata = "".join(f"rescale_{name} = {value}\n" for name, value in anchors.items())
        for raw, scaled in points.items():
            task = project.task(f"tasks/{number}at{raw}")
            with (project.root / task / "task.toml").open("a") as file:
                file.write(f'[metadata]\nrescale_kind = "{kind}"\n{metadata}')
            project.write(f"{task}/instruction.md", str(raw))
            expected[task.removeprefix("tasks/")] = scaled
    agent = 'submit(Path(os.environ["SCORELEDGER_TASK_DIR"], "instruction.md").read_text())'
    printed = project.cli("run", "tasks", *project.local(agent)).out
    rows = project.sql("SELECT task, rescaled_reward FROM episodes")
    assert dict(row.values() for row in rows) == pytest.approx(expected)
    known = [value for value in expected.values() if value is not None]
    assert f"{sum(known) / len(known):.4g} over {len(known)} episodes" in printed
