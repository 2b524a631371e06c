"""The first page: totals, progress, and a leaderboard for each set of tasks."""

from collections import Counter

from scoreledger.dashboard.page_context import Context, Page
from scoreledger.dashboard.pages.leaderboards import leaderboard
from scoreledger.dashboard.pages.lists import episode_rows
from scoreledger.ledger.fold.lookup import find_sweeps
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.ranking import rankings, standings
from scoreledger.projections.report import USAGE_TOTALS
from scoreledger.projections.selection import Selection
from scoreledger.projections.status import sweep_status

_MOST_SWEEPS = 6
_MOST_RUNNING = 12


def overview(page: Page) -> Context:
    database, selection = page.database, page.selection
    totals = _totals(database, selection)
    boards, pager = page.paginate(rankings(database, selection), (10, 100), "leaderboard")
    running: list[Record] = []
    if totals["running"]:
        running, _ = episode_rows(database, selection, ["status = 'running'"], range(_MOST_RUNNING))
    sweeps = _sweeps(page)
    return {
        "totals": totals,
        "sweeps": sweeps[:_MOST_SWEEPS],
        "more_sweeps": sweeps[_MOST_SWEEPS:],
        "running": running,
        "boards": list(map(leaderboard, standings(database, boards))),
        "pager": pager,
    }


def _totals(database: Database, selection: Selection) -> Record:
    [found] = database.rows(f"""
        FROM (
            SELECT count(*) AS episodes,
                count(*) FILTER (status = 'finished') AS finished,
                count(*) FILTER (status = 'running') AS running,
                count(*) FILTER (status = 'interrupted') AS interrupted,
                count(*) FILTER (status = 'interrupted' AND evidence <> 'imported') AS resumable,
                count(*) FILTER (excluded) AS excluded,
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
    """Sweeps with work left come first, and then the latest."""
    database, name = page.database, page.route.sweep
    if database.as_of or database.is_partial:  # the fold's counts would not match the tables
        return []
    rows = sweep_status(database.state, is_live=database.is_live).records()
    sweeps = [one for one in reversed(rows) if one["is_current"]]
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
