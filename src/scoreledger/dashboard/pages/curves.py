"""The page of anytime curves: the best score so far, with its spread over a group's attempts."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.chart_data import (
    MOST_SERIES,
    PANELS_PER_PAGE,
    Chart,
    Series,
    Styles,
    thinned,
    time_unit,
)
from scoreledger.dashboard.page_context import Axis, Context, Page
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import GROUP_LABELS, make_groups

_AXIS_TITLES = {"submissions": "Submissions", "tokens": "Tokens used", "dollars": "Dollars spent"}
_USED = {
    "time": "used_sec",
    "submissions": "used_n_submissions",
    "tokens": "used_n_total_tokens",
    "dollars": "used_cost_usd",
}
_REPORTED = {
    "tokens": """
        list_sum([(body ->> '$.usage.n_input_tokens')::DOUBLE,
            (body ->> '$.usage.n_output_tokens')::DOUBLE])
    """,
    "dollars": "(body ->> '$.usage.cost_usd')::DOUBLE",
}
_PANEL = "hash(problem, stream)"
_IS_KNOWN = "(status <> 'finished' OR reward IS NOT NULL)"


class _Curve(NamedTuple):
    group: Record
    x: list[float]
    mean: list[float | None]  # None until every attempt that ever scores has done so
    low: list[float]
    high: list[float]
    attempts: int


class _Attempt(NamedTuple):
    x: list[float]
    best: list[float]


def curves(page: Page) -> Context:
    make_groups(page.database, page.selection)
    every = _panels(page.database)
    for panel, title in zip(every, display_names.task_names(every), strict=True):
        panel["title"] = title + (f", in the stream {panel['stream']}" if panel["stream"] else "")
    chosen = [one for one in every if page.route.task in (None, one["task"])]
    panels, pager = page.paginate(chosen, PANELS_PER_PAGE, "task")
    styles = Styles()
    found = _anytime_curves(page.database, [one["panel"] for one in panels], page.route.x)
    return {
        "panels": [
            one | _panel_context(found[one["panel"]], page.route.x, page.route.scale, styles)
            for one in panels
        ],
        "tasks": list(dict.fromkeys(one["task"] for one in every)),
        "pager": pager,
    }


def _panel_context(found: list[_Curve], axis: Axis, scale: str, styles: Styles) -> Context:
    unit, unit_name = time_unit(max((one.x[-1] for one in found if one.x), default=0))
    unit = unit if axis == "time" else 1
    series, missing = [], []
    groups = [one.group for one in found]
    for curve, name, style in zip(
        found, display_names.series_names(groups), styles.of(groups), strict=True
    ):
        group = curve.group
        if not curve.x:
            missing.append(name)
            continue
        note = text.counted(group["episodes"], "attempt")
        note = f"{curve.attempts} of {note}" if curve.attempts < group["episodes"] else note
        note += f", {group['unfinished']} unfinished" if group["unfinished"] else ""
        x = [one / unit for one in curve.x]
        low, high = (curve.low, curve.high) if curve.attempts > 1 else ([], [])
        series.append(Series(name, style, "steps", x, curve.mean, low, high, note))
    x_title = _AXIS_TITLES.get(axis, f"Budget used ({unit_name})")
    is_log, is_whole = scale == "log", axis == "submissions"
    chart = Chart(x_title, "Best score so far", series[:MOST_SERIES], is_log, is_whole)
    return {"chart": chart, "missing": missing, "left_out": len(series[MOST_SERIES:])}


def _panels(database: Database) -> list[Record]:
    """Each version of a task in `_groups` that has a score to draw. A stream's are apart."""
    return database.rows(f"""
        SELECT {_PANEL} AS panel, task, task_digest, regraded_by, stream
        FROM _groups WHERE counts AND {_IS_KNOWN} AND best IS NOT NULL
        GROUP BY ALL ORDER BY stream NULLS FIRST, task, min(planned_at)
    """).records()


def _anytime_curves(
    database: Database, panels: Sequence[int], axis: Axis
) -> dict[int, list[_Curve]]:
    """By panel. A group none of whose attempts can be placed on the axis has no points."""
    chosen = f"FROM _groups WHERE counts AND list_contains({list(panels)}::UBIGINT[], {_PANEL})"
    groups = database.rows(f"""
        SELECT {_PANEL} AS panel, grp, {GROUP_LABELS}, count(*) AS episodes,
            count(*) FILTER (status IN ('running', 'interrupted')) AS unfinished,
            max({_USED[axis]})::DOUBLE AS used,
            list(reward) FILTER (best IS NULL AND reward IS NOT NULL) AS scoreless
        {chosen} GROUP BY panel, grp ORDER BY agent, model, position, min(planned_at)
    """).records()
    attempts = defaultdict[int, list[_Attempt]](list)
    for grp, x, best in database.rows(_rises(f"{chosen} AND {_IS_KNOWN}", axis)).values:
        attempts[grp].append(_Attempt(x, best))
    curves = defaultdict[int, list[_Curve]](list)
    for group in groups:
        curves[group["panel"]].append(_curve(group, attempts[group["grp"]]))
    return curves


def _rises(chosen: str, axis: Axis) -> str:
    """A query for where each attempt's best score rose."""
    placed = f"SELECT *, {'t' if axis == 'time' else 'n + 1'} AS x FROM rises"
    if axis in _REPORTED:
        placed = f"""
            WITH reports AS (
                SELECT episode_id, time,
                    sum(amount) OVER (PARTITION BY episode_id ORDER BY time) AS used
                FROM (
                    SELECT episode_id, try_number, time, type, {_REPORTED[axis]} AS amount
                    FROM events
                    WHERE type IN ('usage', 'model.reply')
                        AND episode_id IN (SELECT episode_id {chosen})
                )
                JOIN chosen USING (episode_id)
                WHERE amount IS NOT NULL AND try_number = tries - 1
                    AND type = if(model_calls > 0, 'model.reply', 'usage')
            )
            -- What was used before the first report is unknown, and at most what that says.
            SELECT rises.*, coalesce(used, first) AS x
            FROM rises
            ASOF LEFT JOIN reports USING (episode_id, time)
            JOIN (SELECT episode_id, min(used) AS first FROM reports GROUP BY ALL)
                USING (episode_id)
        """
    return f"""
        WITH chosen AS (SELECT episode_id, grp, tries, model_calls {chosen}),
        rises AS (
            SELECT episode_id, grp, best, min(n) AS n, arg_min(t, n) AS t, arg_min(time, n) AS time
            FROM submissions JOIN chosen USING (episode_id)
            WHERE best IS NOT NULL
            GROUP BY ALL
        )
        SELECT grp, list(x::DOUBLE ORDER BY n), list(best ORDER BY n)
        FROM ({placed}) WHERE x IS NOT NULL GROUP BY episode_id, grp ORDER BY episode_id
    """


def _curve(group: Record, attempts: list[_Attempt]) -> _Curve:
    """An attempt that has ended keeps its best, so a curve never falls."""
    places = sorted({x for one in attempts for x in one.x})
    # One that failed without a single score counts with its reward throughout.
    attempts = [*attempts, *(_Attempt([0], [reward]) for reward in group["scoreless"] or ())]
    curve = _Curve(group, [], [], [], [], len(attempts))
    if places and (group["used"] or 0) > places[-1]:
        places.append(group["used"])
    all_scored_at = max((one.x[0] for one in attempts), default=None)
    for x in sorted({*thinned(places), *filter(None, [all_scored_at])}):
        bests = [one.best[at - 1] for one in attempts if (at := bisect_right(one.x, x))]
        mean = math.fsum(best / len(bests) for best in bests)
        curve.x.append(x)
        curve.mean.append(mean if len(bests) == len(attempts) else None)
        curve.low.append(min(bests))
        curve.high.append(max(bests))
    return curve
