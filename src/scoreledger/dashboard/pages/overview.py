"""The first page: totals, progress, and a leaderboard for each set of tasks."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.page_context import Context, Page
from scoreledger.dashboard.pages.lists import episode_rows
from scoreledger.ledger.fold.lookup import find_sweeps
from scoreledger.projections.database import Database
from scoreledger.projections.headline import COUNTS, LABELS, ORDER, make_headline_episodes
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import BUDGET, USAGE_TOTALS
from scoreledger.projections.selection import Selection
from scoreledger.projections.status import sweep_status

_MOST_SWEEPS = 6
_MOST_RUNNING = 12
_MOST_STANDINGS = 200
_STANDINGS = f"""
    WITH totals AS (
        SELECT
            {LABELS},
            {COUNTS},
            hash(
                list(DISTINCT task || task_digest ORDER BY task || task_digest),
                bool_or(evidence = 'simulated'), max(stream)
            ) AS board,
            max(stream) AS stream,
            max(planned_at) AS planned_at,
            count(DISTINCT attempt) AS attempts,
            count(*) FILTER (disputed) AS disputed,
            count(*) FILTER (regrades > 0) AS regraded,
            list(DISTINCT ({", ".join(BUDGET)})) AS budgets
        FROM _headline_episodes
        GROUP BY headline_id
    )
    SELECT totals.*,
        own.mean, own.low, own.high, own.unit, own.units
    FROM totals
    JOIN confidence_interval('_headline_episodes', by := ['headline_id']) AS own USING (headline_id)
    ORDER BY max(planned_at) OVER (PARTITION BY board) DESC, board, own.mean DESC NULLS LAST,
        {ORDER}
"""
_BY_TASK = """
    SELECT headline_id, task, favg(reward) AS mean, count(reward) AS scored, count(*) AS episodes
    FROM _headline_episodes GROUP BY ALL ORDER BY task
"""


class _Leaderboard(NamedTuple):
    """Agents are ranked together only if they were given the same tasks."""

    standings: list[Record]
    by_task: dict[str, dict[int, Record]]  # and then by headline_id


def overview(page: Page) -> Context:
    database, selection = page.database, page.selection
    totals = _totals(database, selection)
    boards, pager = page.paginate(_leaderboards(database, selection), (10, 100), "leaderboard")
    running: list[Record] = []
    if totals["running"]:
        running, _ = episode_rows(database, selection, {"status": "running"}, range(_MOST_RUNNING))
    sweeps = _sweeps(page)
    return {
        "totals": totals,
        "sweeps": sweeps[:_MOST_SWEEPS],
        "more_sweeps": sweeps[_MOST_SWEEPS:],
        "running": running,
        "boards": list(map(_board_context, boards)),
        "pager": pager,
    }


def _totals(database: Database, selection: Selection) -> Record:
    [found] = database.rows(f"""
        FROM (
            SELECT count(*) AS episodes,
                count(*) FILTER (status = 'finished') AS finished,
                count(*) FILTER (status = 'running') AS running,
                count(*) FILTER (status = 'interrupted') AS interrupted,
                count(*) FILTER (status = 'finished' AND failure_category IS NOT NULL
                    AND NOT excluded AND NOT superseded) AS failed,
                count(*) FILTER (superseded) AS superseded,
                count(fork_of) AS forks,
                coalesce(sum(used_n_submissions) FILTER (fork_of IS NULL), 0) AS submissions
            FROM episodes WHERE {selection.condition}
        ), (
            SELECT {USAGE_TOTALS}
            -- A fork's figures repeat its source's.
            FROM log.episode_usage
            SEMI JOIN (FROM log.results WHERE fork_of IS NULL AND {selection.condition})
                USING (episode_id)
        )
    """).records()
    return found


def _sweeps(page: Page) -> list[Record]:
    """Those with work left come first, and then the latest."""
    database, name = page.database, page.route.sweep
    if database.as_of or database.is_partial:  # the fold's counts would not match the tables
        return []
    sweeps = sweep_status(database.state, is_live=database.is_live).records()[::-1]
    namesakes = Counter(one["sweep"] for one in sweeps)
    sweeps = [one | {"has_namesake": namesakes[one["sweep"]] > 1} for one in sweeps]
    if name is not None:
        named = find_sweeps(database.state, name)
        sweeps = [one for one in sweeps if one["sweep_id"] in named]
    elif page.route.tag:
        chosen, plans = set(page.selection.episodes or ()), database.state.sweeps
        sweeps = [one for one in sweeps if not chosen.isdisjoint(plans[one["sweep_id"]].specs)]
    order = {"running": 0, "finished": 2, "incomplete": 2, "cancelled": 2}
    return sorted(sweeps, key=lambda one: order.get(one["status"], 1))


def _leaderboards(database: Database, selection: Selection) -> list[_Leaderboard]:
    """The one with the latest plan comes first."""
    make_headline_episodes(database, selection)
    standings = database.rows(database.with_metrics(_STANDINGS)).records()
    boards = [
        _Leaderboard(list(rows), {}) for _, rows in groupby(standings, lambda row: row["board"])
    ]
    board_of = {row["headline_id"]: board for board in boards for row in board.standings}
    for cell in database.rows(_BY_TASK).records():
        board_of[cell["headline_id"]].by_task.setdefault(cell["task"], {})[cell["headline_id"]] = (
            cell
        )
    return boards


def _board_context(board: _Leaderboard) -> Context:
    rows, first = board.standings[:_MOST_STANDINGS], board.standings[0]
    is_share = all(row["is_pass_or_fail"] for row in rows)
    ends = [
        end for row in rows for end in (row["low"], row["mean"], row["high"]) if end is not None
    ]
    least, most = (0, 1) if is_share or not ends else (min(ends), max(ends))
    variant_of = display_names.variant_among(rows)
    means = [row["mean"] for row in rows]

    def percent_along(value: float) -> float:
        """Halved first, so that huge rewards do not overflow."""
        share = (value / 2 - least / 2) / (most / 2 - least / 2) if most > least else 0.5
        return round(100 * min(max(share, 0), 1), 2)

    for row in rows:
        budgets = sorted(text.budget(*one) for one in row["budgets"])
        row["rank"] = None if row["mean"] is None else means.index(row["mean"]) + 1
        row["terms"] = [
            variant_of(row),
            budgets[0] if len(budgets) == 1 else "each task's budget",
            *display_names.tags(row["tags"]),
        ]
        row["at"] = {
            k: percent_along(row[k]) for k in ("low", "mean", "high") if row[k] is not None
        }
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
        "digits": text.digits_for(means),
        "scale": (least, most),
        "rows": rows,
        "left_out": len(board.standings) - len(rows),
        "by_task": board.by_task,
    }
