"""What simple searches reach on the search tasks:  python -m benchmarks.search_tasks [SECONDS]

Local search and annealing, in plain Python, each get 5 s of CPU by default. The task's own scorer
grades the result.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from benchmarks.machine import describe_machine
from benchmarks.search_tasks import bins, circles, function, tour
from benchmarks.search_tasks.budget import Budget
from tests.support.project import REPOSITORY

# For each task: what its witness is, and its searches.
TASKS = {
    "circle-packing-26": ("best known", [circles.restarts_and_climbing, circles.annealing]),
    "function-minimization": ("optimum", [function.restarts_and_descent, function.annealing]),
    "tsp-tour": ("best known", [tour.nearest_neighbour_and_2_opt, tour.annealing]),
    "bin-packing": ("optimum", [bins.first_fit_decreasing_and_swaps, bins.annealing]),
}


def show(task: Path, label: str, solution: Path) -> None:
    result = runpy.run_path(str(task / "tests" / "score.py"))["grade"](solution)
    assert result["reward"] > 0, result["reason"]
    print(f"{task.name:<23}{label:<32}{result['reward']:.6f}", flush=True)


def measure(seconds: float, solution: Path) -> None:
    for name, (witness, searches) in TASKS.items():
        task = REPOSITORY / "tasks" / name
        folders = {"SCORELEDGER_TASK_DIR": str(task), "SCORELEDGER_WORK_DIR": str(solution.parent)}
        subprocess.run(["bash", task / "solution/solve.sh"], env=os.environ | folders, check=True)
        show(task, "reference", solution)
        for search in searches:
            solution.write_text(json.dumps(search(Budget(seconds), Random(0))))
            show(task, search.__name__.replace("_", " "), solution)
        show(task, witness, task / "tests" / "witness.json")


if __name__ == "__main__":
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        measure(float(sys.argv[1]) if sys.argv[1:] else 5, Path(scratch, "solution.json"))
