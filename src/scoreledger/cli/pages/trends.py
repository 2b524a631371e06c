"""The pages of charts: anytime curves, budget scaling and streams."""

import math
from itertools import groupby

from scoreledger.cli import text
from scoreledger.cli.pages import names
from scoreledger.cli.pages.charts import MOST_SERIES, Chart, Series, Styles, time_unit
from scoreledger.cli.pages.view import Context, Pager, View
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Record
from scoreledger.projections.views.budgets import scaling_points
from scoreledger.projections.views.curves import Axis, Curve, anytime_curves, curve_panels
from scoreledger.projections.views.groups import make_groups
from scoreledger.projections.views.learning import Learner, learners

_PANELS = (6, 48)  # on a page, and in a report
_TITLES = {"submissions": "Submissions", "tokens": "Tokens used", "dollars": "Dollars spent"}
_MOST_TASK_TICKS = 12


def curves(view: View) -> Context:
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


def budgets(view: View) -> Context:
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


def streams(view: View) -> Context:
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
