"""The first page: progress, and the leaderboards."""

from collections import Counter

from scoreledger.cli import text
from scoreledger.cli.pages import figures, names
from scoreledger.cli.pages.view import Context, Pager, View
from scoreledger.ledger.fold.lookup import find_sweeps
from scoreledger.projections.rows import Record
from scoreledger.projections.status import sweep_status
from scoreledger.projections.views.episodes import episode_page
from scoreledger.projections.views.overview import Board, leaderboards, totals

_MOST_SWEEPS = 6
_MOST_RUNNING = 12
_MOST_STANDINGS = 200


def overview(view: View) -> Context:
    database, selection = view.database, view.selection
    figures_ = totals(database, selection)
    boards, span = leaderboards(database, selection), view.span(10, 100)
    running: list[Record] = []
    if figures_["running"]:
        running, _ = episode_page(database, selection, {"status": "running"}, range(_MOST_RUNNING))
    sweeps = _sweeps(view)
    return {
        "totals": figures_,
        "sweeps": sweeps[:_MOST_SWEEPS],
        "more_sweeps": sweeps[_MOST_SWEEPS:],
        "running": running,
        "boards": [_board(board) for board in boards[span.start : span.stop]],
        "pager": Pager(span, len(boards), "leaderboard"),
    }


def _sweeps(view: View) -> list[Record]:
    """Those with work left come first, and then the latest."""
    database, name = view.database, view.route.sweep
    if database.as_of or database.is_partial:  # the state tells of another time, or other episodes
        return []
    sweeps = sweep_status(database.state, is_live=database.is_live).records()[::-1]
    namesakes = Counter(one["sweep"] for one in sweeps)
    sweeps = [one | {"has_namesake": namesakes[one["sweep"]] > 1} for one in sweeps]
    if name is not None:
        named = find_sweeps(database.state, name)
        sweeps = [one for one in sweeps if one["sweep_id"] in named]
    elif view.route.tag:
        chosen, plans = set(view.selection.episodes or ()), database.state.sweeps
        sweeps = [one for one in sweeps if not chosen.isdisjoint(plans[one["sweep_id"]].specs)]
    order = {"running": 0, "finished": 2, "incomplete": 2, "cancelled": 2}
    return sorted(sweeps, key=lambda one: order.get(one["status"], 1))


def _board(board: Board) -> Context:
    rows, first = board.standings[:_MOST_STANDINGS], board.standings[0]
    is_share = all(row["is_pass_or_fail"] for row in rows)
    ends = [
        end for row in rows for end in (row["low"], row["mean"], row["high"]) if end is not None
    ]
    least, most = (0, 1) if is_share or not ends else (min(ends), max(ends))
    variant_of = names.variant_among(rows)
    means = [row["mean"] for row in rows]

    def along(value: float) -> float:
        share = (value / 2 - least / 2) / (most / 2 - least / 2) if most > least else 0.5
        return round(100 * min(max(share, 0), 1), 2)

    for row in rows:
        budgets = sorted(text.budget(*one) for one in row["budgets"])
        row["rank"] = None if row["mean"] is None else means.index(row["mean"]) + 1
        row["terms"] = [
            variant_of(row),
            budgets[0] if len(budgets) == 1 else "each task's budget",
            *names.tags(row["tags"]),
        ]
        row["at"] = {k: along(row[k]) for k in ("low", "mean", "high") if row[k] is not None}
    tasks = list(board.by_task)
    title = text.listed(tasks, 3) if len(tasks) <= 3 else text.counted(len(tasks), "task")
    if first["stream"]:
        title = f"The stream {first['stream']}: {title}"
    elif len(tasks) > 3 and len({row["sweep"] for row in rows}) == 1:
        title = f"{first['sweep']}: {title}"
    return {
        "key": first["board"],
        "title": title,
        "is_simulated": first["evidence"] == "simulated",
        "is_share": is_share,
        "digits": figures.digits_for(means),
        "scale": (least, most),
        "rows": rows,
        "left_out": len(board.standings) - len(rows),
        "by_task": board.by_task,
    }
