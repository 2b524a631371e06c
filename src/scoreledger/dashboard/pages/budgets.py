"""The page of budget scaling: the mean reward of one agent under each of several budgets."""

import math
from itertools import groupby

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.chart_data import MOST_SERIES, PANELS_PER_PAGE, Chart, Series, Styles
from scoreledger.dashboard.page_context import Context, Page
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import BUDGET, GROUP_LABELS, make_groups

# Panel 0 is over several tasks, and each other panel is of one.
_SCALED = """
    CREATE OR REPLACE TEMP TABLE _scaled AS
    WITH varied AS (
        SELECT *, hash(contender, split) AS series
        FROM _groups WHERE fork_of IS NULL AND NOT superseded AND stream IS NULL
        QUALIFY count(DISTINCT budget) OVER (PARTITION BY problem, series) > 1
    ),
    -- A mean over tasks takes only those that every series has scored under every budget.
    shared AS (
        SELECT problem FROM varied WHERE reward IS NOT NULL GROUP BY problem
        HAVING count(DISTINCT (series, budget))
            = (SELECT count(DISTINCT (series, budget)) FROM varied WHERE reward IS NOT NULL)
    )
    SELECT *, problem AS panel FROM varied
    UNION ALL
    SELECT *, 0 FROM varied WHERE problem IN (FROM shared) AND (SELECT count(*) > 1 FROM shared)
"""
_POINTS = f"""
    FROM (
        SELECT panel, series, budget, {GROUP_LABELS},
            any_value(task) AS task, any_value(task_digest) AS task_digest,
            any_value(regraded_by) AS regraded_by, count(DISTINCT problem) AS tasks,
            count(*) AS episodes, count(reward) AS scored
        FROM _scaled GROUP BY panel, series, budget
    )
    JOIN confidence_interval('_scaled', task := 'problem', by := ['panel', 'series', 'budget'])
        USING (panel, series, budget)
    ORDER BY panel <> 0, if(panel = 0, '', task), panel, agent, model, series,
        budget_sec, budget_max_submissions, budget_max_tokens, budget_max_cost_usd
"""


def budgets(page: Page) -> Context:
    make_groups(page.database, page.selection)
    page.database.rows(_SCALED)
    found = page.database.rows(page.database.with_metrics(_POINTS)).records()
    every = [list(one) for _, one in groupby(found, lambda point: point["panel"])]
    titles = display_names.task_names([points[0] for points in every])
    shown, pager = page.paginate(list(zip(every, titles, strict=True)), PANELS_PER_PAGE, "chart")
    styles = Styles(page.database)
    return {"panels": [_panel_context(*one, styles) for one in shown], "pager": pager}


def _panel_context(points: list[Record], title: str, styles: Styles) -> Context:
    def limits(point: Record) -> tuple[float, ...]:
        return tuple(math.inf if point[name] is None else point[name] for name in BUDGET)

    varying = [name for name in BUDGET if len({point[name] for point in points}) > 1]
    # Budgets that differ in one limit have a scale. Others only have an order.
    has_scale = len(varying) == 1 and all(point[varying[0]] for point in points)
    order = sorted(set(map(limits, points)))
    for point in points:
        point["x"] = point[varying[0]] if has_scale else order.index(limits(point))
        shown = (point[name] if name in varying else None for name in BUDGET)
        point["label"] = text.budget(*shown) or "no limit"
    lines = [list(one) for _, one in groupby(points, lambda point: point["series"])]
    series = []
    firsts = [line[0] for line in lines]
    named = display_names.series_names(firsts, with_budget=False)
    for line, name, style in zip(lines, named, styles.of(firsts, named), strict=True):
        line.sort(key=lambda point: point["x"])
        columns = ([point[key] for point in line] for key in ("x", "mean", "low", "high"))
        x, mean, low, high = columns
        series.append(Series(name, style, "line", x, mean, low, high))
    ticks = sorted({(point["x"], point["label"]) for point in points})
    return {
        "panel": points[0]["panel"],
        "title": title if points[0]["panel"] else f"Over {points[0]['tasks']:,} tasks",
        "chart": Chart("Budget", "Mean reward", series[:MOST_SERIES], has_scale, ticks=ticks),
        "lines": list(zip(named, lines, strict=True)),
        "left_out": len(series[MOST_SERIES:]),
    }
