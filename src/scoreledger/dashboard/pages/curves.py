"""The page of anytime curves: the best score so far, with its spread over a group's attempts."""

from collections import defaultdict
from collections.abc import Sequence

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.chart_data import (
    MOST_POINTS,
    MOST_SERIES,
    PANELS_PER_PAGE,
    Chart,
    Series,
    Styles,
)
from scoreledger.dashboard.page_context import Axis, Context, Page
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import GROUP_LABELS, make_groups
from scoreledger.projections.spend import TRY_TOTALS, usage_so_far

_TITLES = {
    "time": "Budget used",
    "submissions": "Submissions",
    "tokens": "Tokens used",
    "dollars": "Dollars spent",
}
_USED = dict([("time", "used_sec"), ("submissions", "used_n_submissions"), *TRY_TOTALS.items()])
_PANEL = "hash(problem, stream)"
_IS_UNFINISHED = "status IN ('running', 'interrupted')"
_IS_KNOWN = f"(reward IS NOT NULL OR {_IS_UNFINISHED})"


def curves(page: Page) -> Context:
    make_groups(page.database, page.selection)
    every = _panels(page.database)
    for panel, title in zip(every, display_names.task_names(every), strict=True):
        panel["title"] = title + (f", in the stream {panel['stream']}" if panel["stream"] else "")
    chosen = [one for one in every if page.route.task in (None, one["task"])]
    panels, pager = page.paginate(chosen, PANELS_PER_PAGE, "task")
    styles = Styles(page.database)
    found = _groups_with_curves(page.database, [one["panel"] for one in panels], page.route.x)
    return {
        "panels": [
            one | _panel_context(found[one["panel"]], page.route.x, page.route.scale, styles)
            for one in panels
        ],
        "tasks": list(dict.fromkeys(one["task"] for one in every)),
        "pager": pager,
    }


def _panel_context(groups: list[Record], axis: Axis, scale: str, styles: Styles) -> Context:
    series, missing = [], []
    names = display_names.series_names(groups)
    for group, name, style in zip(groups, names, styles.of(groups, names), strict=True):
        if not (curve := group["curve"]):
            missing.append(name)
            continue
        note = text.counted(group["episodes"], "attempt")
        note = f"{curve['attempts']:,} of {note}" if curve["attempts"] < group["episodes"] else note
        for what in ("unfinished", "excluded", "disqualified"):
            note += f", {group[what]:,} {what}" if group[what] else ""
        low, high = (curve["low"], curve["high"]) if curve["attempts"] > 1 else ((), ())
        x, y = curve["x"], curve["mean"]
        series.append(Series(name, style, "steps", x, y, low, high, note, curve["times"]))
    chart = Chart(_TITLES[axis], "Best score so far", series[:MOST_SERIES], scale == "log")
    chart.x_kind = "duration" if axis == "time" else "number" if axis == "dollars" else "count"
    return {"chart": chart, "missing": missing, "left_out": len(series[MOST_SERIES:])}


def _panels(database: Database) -> list[Record]:
    """Each version of a task in `_groups` that takes submissions. A stream's are apart."""
    return database.rows(f"""
        SELECT {_PANEL} AS panel, task, task_digest, regraded_by, stream
        FROM _groups WHERE counts AND {_IS_KNOWN} AND (best IS NOT NULL OR evidence = 'judged')
        GROUP BY ALL ORDER BY stream NULLS FIRST, task, min(planned_at)
    """).records()


def _groups_with_curves(
    database: Database, panels: Sequence[int], axis: Axis
) -> dict[int, list[Record]]:
    """Each panel's groups. `curve` is None if the attempts cannot be placed on the axis."""
    chosen = f"""
        FROM _groups JOIN (SELECT episode_id, lowest_reward FROM log.outcomes) USING (episode_id)
        WHERE fork_of IS NULL AND NOT superseded
            AND list_contains({list(panels)}::UBIGINT[], {_PANEL})
    """
    groups = database.rows(f"""
        SELECT {_PANEL} AS panel, grp, {GROUP_LABELS}, count(*) AS episodes,
            count(*) FILTER ({_IS_UNFINISHED}) AS unfinished,
            count(*) FILTER (excluded) AS excluded,
            count(*) FILTER (disqualified AND counts) AS disqualified,
            min(lowest_reward) AS lowest_reward
        {chosen} GROUP BY panel, grp ORDER BY agent, model, position, min(planned_at)
    """).records()
    _make_curve_rows(database, f"{chosen} AND {_IS_KNOWN}", axis)
    curves: dict[int, Record] = {}
    for lowest in {group["lowest_reward"] for group in groups}:
        alike = [group["grp"] for group in groups if group["lowest_reward"] == lowest]
        query = f"""
            WITH alike AS (FROM _curve_rows WHERE list_contains({alike}::UBIGINT[], grp))
            SELECT grp, any_value(attempts) AS attempts, any_value(times) AS times,
                list(t ORDER BY t) AS x, list(mean ORDER BY t) AS mean,
                list(low ORDER BY t) AS low, list(high ORDER BY t) AS high
            FROM mean_curve('alike', time := 'x', before := '{lowest!r}'::DOUBLE,
                points := {MOST_POINTS}, by := ['grp'])
            GROUP BY grp
        """
        curves |= {one["grp"]: one for one in database.rows(database.with_metrics(query)).records()}
    by_panel = defaultdict[int, list[Record]](list)
    for group in groups:
        by_panel[group["panel"]].append(group | {"curve": curves.get(group["grp"])})
    return by_panel


def _make_curve_rows(database: Database, chosen: str, axis: Axis) -> None:
    """The temporary table `_curve_rows`: where each attempt's best score rose, and for each attempt
    a row with no score at the furthest that any of its group went."""
    placed = f"SELECT *, {'t' if axis == 'time' else 'n + 1'} AS x FROM rises"
    if axis == "tokens" or axis == "dollars":
        placed = f"""
            WITH reports AS (
                SELECT episode_id, time, max(used) AS used
                FROM ({usage_so_far("FROM chosen", axis)}) JOIN chosen USING (episode_id)
                WHERE try_number = tries - 1 GROUP BY ALL
            )
            -- What was used before the first report is unknown, and at most what that says.
            SELECT rises.*, coalesce(used, first) AS x
            FROM rises
            ASOF LEFT JOIN reports USING (episode_id, time)
            JOIN (SELECT episode_id, min(used) AS first FROM reports GROUP BY ALL)
                USING (episode_id)
        """
    database.rows(f"""
        CREATE OR REPLACE TEMP TABLE _curve_rows AS
        WITH chosen AS (
            SELECT episode_id, grp, tries, {_USED[axis]}::DOUBLE AS spent,
                best IS NOT NULL AND NOT disqualified AS scores
            {chosen}
                -- A reward that no submission earned has no place on a curve.
                AND (scores OR reward IS NULL OR reward <= lowest_reward)
        ),
        rises AS (
            SELECT episode_id, grp, best, min(n) AS n, arg_min(t, n) AS t, arg_min(time, n) AS time
            FROM submissions JOIN chosen USING (episode_id)
            WHERE best IS NOT NULL AND scores
            GROUP BY ALL
        ),
        placed AS (SELECT episode_id, grp, x::DOUBLE AS x, best AS score FROM ({placed})),
        -- Where no score can be placed, the attempts that have none would make the mean alone.
        drawn AS (
            SELECT *, episode_id IN (SELECT episode_id FROM placed) AS is_placed FROM chosen
            WINDOW own AS (PARTITION BY grp)
            QUALIFY is_placed
                OR (NOT scores AND bool_or(is_placed) OVER own = bool_or(scores) OVER own)
        )
        FROM placed
        UNION ALL BY NAME
        SELECT episode_id, grp, max(spent) OVER (PARTITION BY grp) AS x FROM drawn
    """)
