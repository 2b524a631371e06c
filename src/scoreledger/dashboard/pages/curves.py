"""Anytime curves: the best score so far, with its spread over a group's attempts."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from scoreledger import text
from scoreledger.api import labels as names
from scoreledger.dashboard.charts import MOST_SERIES, Chart, Series, Styles, time_unit
from scoreledger.dashboard.pages.budgets import scaling_points
from scoreledger.dashboard.pages.streams import Learner, learners
from scoreledger.dashboard.routes import Axis, Context, Page, Pager
from scoreledger.projections.database import Database
from scoreledger.projections.groups import LABELS, make_groups
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Record

MOST_POINTS = 300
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


class Curve(NamedTuple):
    group: Record
    x: list[float]
    mean: list[float | None]  # None until every attempt that ever scores has done so
    low: list[float]
    high: list[float]
    attempts: int


class _Attempt(NamedTuple):
    x: list[float]
    best: list[float]


def curve_panels(database: Database) -> list[Record]:
    """Each version of a task in `_groups` that has a score to draw. A stream's are apart."""
    return database.rows(f"""
        SELECT {_PANEL} AS panel, task, task_digest, regraded_by, stream
        FROM _groups WHERE counts AND {_IS_KNOWN} AND best IS NOT NULL
        GROUP BY ALL ORDER BY stream NULLS FIRST, task, min(planned_at)
    """).records()


def anytime_curves(database: Database, panels: Sequence[int], axis: Axis) -> dict[int, list[Curve]]:
    """By panel. A group none of whose attempts can be placed on the axis has no points."""
    chosen = f"FROM _groups WHERE counts AND list_contains({list(panels)}::UBIGINT[], {_PANEL})"
    groups = database.rows(f"""
        SELECT {_PANEL} AS panel, grp, {LABELS}, count(*) AS episodes,
            count(*) FILTER (status IN ('running', 'interrupted')) AS unfinished,
            max({_USED[axis]})::DOUBLE AS used,
            list(reward) FILTER (best IS NULL AND reward IS NOT NULL) AS scoreless
        {chosen} GROUP BY panel, grp ORDER BY agent, model, position, min(planned_at)
    """).records()
    attempts = defaultdict[int, list[_Attempt]](list)
    for grp, x, best in database.rows(_rises(f"{chosen} AND {_IS_KNOWN}", axis)).values:
        attempts[grp].append(_Attempt(x, best))
    curves = defaultdict[int, list[Curve]](list)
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
                    SELECT episode_id, try_number, time, {_REPORTED[axis]} AS amount
                    FROM events WHERE type = 'usage' AND episode_id IN (SELECT episode_id {chosen})
                )
                JOIN chosen USING (episode_id)
                WHERE amount IS NOT NULL AND try_number = tries - 1
            )
            -- What was used before the first report is unknown, and at most what that says.
            SELECT rises.*, coalesce(used, first) AS x
            FROM rises
            ASOF LEFT JOIN reports USING (episode_id, time)
            JOIN (SELECT episode_id, min(used) AS first FROM reports GROUP BY ALL)
                USING (episode_id)
        """
    return f"""
        WITH chosen AS (SELECT episode_id, grp, tries {chosen}),
        rises AS (
            SELECT episode_id, grp, best, min(n) AS n, arg_min(t, n) AS t, arg_min(time, n) AS time
            FROM submissions JOIN chosen USING (episode_id)
            WHERE best IS NOT NULL
            GROUP BY ALL
        )
        SELECT grp, list(x::DOUBLE ORDER BY n), list(best ORDER BY n)
        FROM ({placed}) WHERE x IS NOT NULL GROUP BY episode_id, grp ORDER BY episode_id
    """


def _curve(group: Record, attempts: list[_Attempt]) -> Curve:
    """An attempt that has ended keeps its best, so a curve never falls."""
    places = sorted({x for one in attempts for x in one.x})
    # One that failed without a single score counts with its reward throughout.
    attempts = [*attempts, *(_Attempt([0], [reward]) for reward in group["scoreless"] or ())]
    curve = Curve(group, [], [], [], [], len(attempts))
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


def thinned[T](points: Sequence[T], most: int = MOST_POINTS) -> list[T]:
    """Evenly, with the first and the last."""
    if len(points) <= most:
        return list(points)
    return [points[i * (len(points) - 1) // (most - 1)] for i in range(most)]


_PANELS = (6, 48)  # on a page, and in a report
_TITLES = {"submissions": "Submissions", "tokens": "Tokens used", "dollars": "Dollars spent"}
_MOST_TASK_TICKS = 12


def curves(view: Page) -> Context:
    make_groups(view.database, view.selection)
    every = curve_panels(view.database)
    for panel, title in zip(every, names.task_names(every), strict=True):
        panel["title"] = title + (f", in the stream {panel['stream']}" if panel["stream"] else "")
    chosen = [one for one in every if view.route.task in (None, one["task"])]
    span, styles = view.span(*_PANELS), Styles()
    panels = chosen[span.start : span.stop]
    found = anytime_curves(view.database, [one["panel"] for one in panels], view.route.x)
    return {
        "panels": [
            one | _curves_panel(found[one["panel"]], view.route.x, view.route.scale, styles)
            for one in panels
        ],
        "tasks": list(dict.fromkeys(one["task"] for one in every)),
        "pager": Pager(span, len(chosen), "task"),
    }


def _curves_panel(found: list[Curve], axis: Axis, scale: str, styles: Styles) -> Context:
    unit, unit_name = time_unit(max((one.x[-1] for one in found if one.x), default=0))
    unit = unit if axis == "time" else 1
    series, missing = [], []
    groups = [one.group for one in found]
    for curve, name, style in zip(
        found, names.series_names(groups), styles.of(groups), strict=True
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
    x_title = _TITLES.get(axis, f"Budget used ({unit_name})")
    is_log, is_whole = scale == "log", axis == "submissions"
    chart = Chart(x_title, "Best score so far", series[:MOST_SERIES], is_log, is_whole)
    return {"chart": chart, "missing": missing, "left_out": len(series[MOST_SERIES:])}


def budgets(view: Page) -> Context:
    make_groups(view.database, view.selection)
    every = [list(one) for _, one in groupby(scaling_points(view.database), lambda p: p["panel"])]
    titles = names.task_names([points[0] for points in every])
    span, styles = view.span(*_PANELS), Styles()
    shown = list(zip(every, titles, strict=True))[span.start : span.stop]
    return {
        "panels": [_budgets_panel(points, title, styles) for points, title in shown],
        "pager": Pager(span, len(every), "chart"),
    }


def _budgets_panel(points: list[Record], title: str, styles: Styles) -> Context:
    def limits(point: Record) -> tuple[float, ...]:
        return tuple(math.inf if point[name] is None else point[name] for name in BUDGET)

    varying = [name for name in BUDGET if len({point[name] for point in points}) > 1]
    # Budgets that differ in one limit have a scale. Others only have an order.
    has_scale = len(varying) == 1 and all(point[varying[0]] for point in points)
    order = sorted(set(map(limits, points)))
    for point in points:
        point["x"] = point[varying[0]] if has_scale else order.index(limits(point))
        told = (point[name] if name in varying else None for name in BUDGET)
        point["label"] = text.budget(*told) or "no limit"
    lines = [list(one) for _, one in groupby(points, lambda point: point["series"])]
    series = []
    labels = [line[0] for line in lines]
    named = names.series_names(labels, with_budget=False)
    for line, name, style in zip(lines, named, styles.of(labels), strict=True):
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


def streams(view: Page) -> Context:
    make_groups(view.database, view.selection)
    by_stream = groupby(learners(view.database), lambda one: one.labels["stream"])
    every = [(name, list(group)) for name, group in by_stream]
    span, styles = view.span(*_PANELS), Styles()
    return {
        "streams": [_stream(*one, styles) for one in every[span.start : span.stop]],
        "pager": Pager(span, len(every), "stream"),
    }


def _stream(stream: str, found: list[Learner], styles: Styles) -> Context:
    labels = [one.labels | {"position": None, "history": None} for one in found]
    has_budgets = all(one["budgets"] == 1 for one in labels)
    named = list(zip(names.series_names(labels, with_budget=has_budgets), found, strict=True))
    tasks: dict[int, set[str]] = {}
    each, so_far = [], []
    for (name, one), style in zip(named[:MOST_SERIES], styles.of(labels), strict=False):
        x, mean, low, high, cum_mean = (
            [step[key] for step in one.steps]
            for key in ("position", "mean", "low", "high", "cum_mean")
        )
        runs = text.counted(one.labels["runs"], "run")
        low, high = (low, high) if one.labels["runs"] > 1 else ([], [])
        each.append(Series(name, style, "line", x, mean, low, high, runs))
        so_far.append(Series(name, style, "line", x, cum_mean, note=runs))
        for step in one.steps:
            tasks.setdefault(step["position"], set()).update(step["tasks"])
    is_named = len(tasks) <= _MOST_TASK_TICKS and all(len(one) == 1 for one in tasks.values())
    ticks = [(at, f"{at} {min(one)[:16]}") for at, one in sorted(tasks.items()) if is_named]
    return {
        "name": stream,
        "learners": named,
        "each": Chart("Step", "Reward", each, is_whole=True, ticks=ticks),
        "so_far": Chart("Step", "Mean reward so far", so_far, is_whole=True, ticks=ticks),
        "left_out": len(named[MOST_SERIES:]),
    }
