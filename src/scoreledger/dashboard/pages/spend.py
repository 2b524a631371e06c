"""The page of spending: over time, and against the score that it bought."""

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.chart_data import (
    MOST_SERIES,
    PANELS_PER_PAGE,
    Chart,
    Series,
    Styles,
    thinned,
)
from scoreledger.dashboard.page_context import Context, Page
from scoreledger.dashboard.pages.leaderboards import ranking_title
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.ranking import Standings, rankings, standings
from scoreledger.projections.report import GROUP_LABELS, make_groups
from scoreledger.projections.spend import Unit, spending

_SPENDERS = "FROM _groups WHERE fork_of IS NULL"  # a fork's figures repeat its source's
_SERIES = "hash(contender, split)"
_UNITS: dict[Unit, str] = {"dollars": "Dollars spent", "tokens": "Tokens used"}


def spend(page: Page) -> Context:
    database, styles = page.database, Styles(page.database)
    make_groups(database, page.selection)
    over_time = [_over_time(database, unit, styles) for unit in _UNITS]
    over_time = [one for one in over_time if one["chart"].series]
    every = [one for one in rankings(database, page.selection) if one.ranked] if over_time else []
    chosen, pager = page.paginate(every, PANELS_PER_PAGE, "leaderboard")
    return {
        "over_time": over_time,
        "against_score": [_against_score(one, styles) for one in standings(database, chosen)],
        "pager": pager,
    }


def _over_time(database: Database, unit: Unit, styles: Styles) -> Context:
    """The agents that spent the most come first."""
    agents = database.rows(f"""
        WITH spenders AS (SELECT *, {_SERIES} AS series {_SPENDERS}),
        amounts AS (FROM ({spending("FROM spenders", unit)}) JOIN spenders USING (episode_id)),
        totals AS (
            SELECT series, epoch(time) AS x,
                round(sum(fsum(amount)) OVER (PARTITION BY series ORDER BY time), 9) AS y
            FROM amounts GROUP BY series, time
        )
        FROM (SELECT series, {GROUP_LABELS}, count(*) AS episodes FROM spenders GROUP BY series)
        JOIN (SELECT series, count(DISTINCT episode_id) AS known FROM amounts GROUP BY series)
            USING (series)
        JOIN (SELECT series, list((x, y) ORDER BY x) AS points FROM totals GROUP BY series)
            USING (series)
        ORDER BY points[-1][2] DESC, agent, model, series
    """).records()
    shown: list[Record] = [
        one | {"position": None, "history": None} for one in agents[:MOST_SERIES]
    ]
    names, series = display_names.series_names(shown, with_budget=False), []
    for one, name, style in zip(shown, names, styles.of(shown, names), strict=True):
        x, y = zip(*thinned(one["points"]), strict=True)
        total = text.dollars(y[-1]) if unit == "dollars" else text.compact(y[-1])
        note = f"{total}, from {one['known']:,} of {text.counted(one['episodes'], 'episode')}"
        series.append(Series(name, style, "steps", x, y, note=note, of_points=len(one["points"])))
    chart = Chart("Time (UTC)", _UNITS[unit], series, x_kind="date")
    return {"unit": unit, "chart": chart, "left_out": len(agents[MOST_SERIES:])}


def _against_score(found: Standings, styles: Styles) -> Context:
    ranked = [row for row in found.rows if row["rank"]]
    variant_of = display_names.variant_among(ranked)
    has_sweeps = len({row["sweep"] for row in ranked}) > 1

    def name(row: Record) -> str:
        terms = [row["agent"], row["model"], variant_of(row), display_names.budget(row)]
        terms += [*display_names.tags(row["tags"]), has_sweeps and row["sweep"]]
        return " · ".join(filter(None, terms))

    priced: list[Record] = [row | {"name": name(row)} for row in ranked if row["shared_with_cost"]]
    shown, series = priced[:MOST_SERIES], []
    for row, style in zip(shown, styles.of(shown, [row["name"] for row in shown]), strict=True):
        x, y, low, high = ([row[key]] for key in ("shared_cost_usd", "shared_mean", "low", "high"))
        series.append(Series(row["name"], style, "line", x, y, low, high))
    return {
        "key": found.ranking.id,
        "title": ranking_title(found),
        "shared": len(found.ranking.shared),
        "chart": Chart("Mean cost of an episode (dollars)", "Mean reward", series),
        "rows": priced,
        "unpriced": [name(row) for row in ranked if not row["shared_with_cost"]],
        "left_out": len(priced[MOST_SERIES:]),
    }
