"""The overview's leaderboards: each ranking's rows, as they are labelled and drawn."""

import math

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.page_context import Context
from scoreledger.projections.query_result import Record
from scoreledger.projections.ranking import Standings

MOST_STANDINGS = 200


def leaderboard(found: Standings) -> Context:
    rows = found.rows[:MOST_STANDINGS]
    is_share = all(row["is_pass_or_fail"] for row in rows)
    marked = ("low", "shared_mean", "high")
    ends = [row[name] for row in rows for name in marked if row[name] is not None]
    least, most = (0, 1) if is_share or not ends else (min(ends), max(ends))
    variant_of = display_names.variant_among(rows)

    def percent_along(value: float) -> float:
        """Halved first, so that huge rewards do not overflow."""
        share = (value / 2 - least / 2) / (most / 2 - least / 2) if most > least else 0.5
        return round(100 * min(max(share, 0), 1), 2)

    for row in rows:
        budgets = sorted(text.budget(*one) for one in row["budgets"])
        row["terms"] = [
            variant_of(row),
            budgets[0] if len(budgets) == 1 else "each task's budget",
            *display_names.tags(row["tags"]),
        ]
        row["at"] = {name: percent_along(row[name]) for name in marked if row[name] is not None}
    return {
        "key": found.ranking.id,
        "title": ranking_title(found),
        "is_simulated": rows[0]["evidence"] == "simulated",
        "is_share": is_share,
        "digits": text.digits_for(row["shared_mean"] for row in rows),
        "scale": (least, most),
        "rows": rows,
        "left_out": len(found.rows) - len(rows),
        "tasks": len(found.ranking.tasks),
        "shared": len(found.ranking.shared),
        "has_two_means": any(map(_has_two_means, rows)),
        "by_task": _by_task(found),
    }


def ranking_title(found: Standings) -> str:
    tasks, first = list(dict.fromkeys(cell["task"] for cell in found.cells)), found.rows[0]
    title = text.listed(tasks, 3) if len(tasks) <= 3 else text.counted(len(tasks), "task")
    if first["stream"]:
        return f"The stream {first['stream']}: {title}"
    if len(tasks) > 3 and len({row["sweep"] for row in found.rows}) == 1:
        return f"{first['sweep']}: {title}"
    return title


def _has_two_means(row: Record) -> bool:
    """Whether the mean of its episodes is not what it is ranked by."""
    if row["shared_mean"] is None:
        return row["mean"] is not None
    return not math.isclose(row["mean"], row["shared_mean"], abs_tol=1e-12)


def _by_task(found: Standings) -> list[Context]:
    tasks: dict[int, Context] = {}
    for cell in found.cells:
        tasks.setdefault(cell["task_id"], cell | {"cells": {}})["cells"][cell["headline_id"]] = cell
    names = display_names.task_names(list(tasks.values()))
    return [
        one | {"name": name, "is_shared": id_ in found.ranking.shared}
        for (id_, one), name in zip(tasks.items(), names, strict=True)
    ]
