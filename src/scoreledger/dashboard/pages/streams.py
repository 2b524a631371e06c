"""The page of streams: learning curves, transfer and forgetting."""

from itertools import groupby
from typing import NamedTuple

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.api.open_tables import select
from scoreledger.dashboard.chart_data import MOST_SERIES, PANELS_PER_PAGE, Chart, Series, Styles
from scoreledger.dashboard.page_context import Context, Page
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import AGENT_SETUP, BUDGET, GROUP_LABELS, make_groups
from scoreledger.projections.selection import Selection

_MOST_TASK_TICKS = 12
_TERMS = f"hash(task, task_digest, regraded_by, {', '.join((*AGENT_SETUP, *BUDGET))})"
_MAKE_STEPS = f"""
    CREATE OR REPLACE TEMP TABLE _steps AS
    WITH steps AS (
        SELECT *, {_TERMS} AS terms, hash(stream, contender, split) AS who,
            count(DISTINCT budget) OVER (PARTITION BY stream, contender, split, problem) AS budgets
        FROM _groups WHERE counts AND stream IS NOT NULL
    ),
    -- Tasks bring budgets of their own. Only where one task was given several do they split.
    told_apart AS (
        SELECT *, hash(who, if(max(budgets) OVER (PARTITION BY who) > 1, budget, NULL)) AS series
        FROM steps
    )
    SELECT *, hash(series, attempt, tags) AS run FROM told_apart
    -- Where a stream was edited and run again, its latest steps count.
    QUALIFY row_number() OVER (PARTITION BY run, position ORDER BY planned_at DESC) = 1
"""
_SERIES = f"""
    SELECT series, {GROUP_LABELS}, count(DISTINCT run) AS runs, count(DISTINCT budget) AS budgets
    FROM _steps GROUP BY series ORDER BY stream, agent, model, min(planned_at)
"""
_CURVES = """
    SELECT series, position, list(DISTINCT task ORDER BY task) AS tasks,
        favg(reward) AS mean, min(reward) AS low, max(reward) AS high,
        favg(cum_mean) FILTER (reward IS NOT NULL) AS cum_mean
    FROM learning_curve('_steps', by := ['run'])
    GROUP BY series, position ORDER BY position
"""
_FORGETTING = """
    SELECT series, task, min(first) AS first, max(last) AS last,
        favg(forgetting) AS forgetting, count(forgetting) AS runs
    FROM forgetting('_steps', by := ['series', 'run'])
    GROUP BY series, task HAVING runs > 0 ORDER BY task
"""


class _Learner(NamedTuple):
    """One agent on one stream, over all its runs of it."""

    labels: Record
    steps: list[Record]
    transfer: list[Record]
    forgetting: list[Record]


def streams(page: Page) -> Context:
    make_groups(page.database, page.selection)
    # The runs alone are in other sweeps than the stream, so only the tags choose among them.
    tagged = select(page.database, None, page.route.tag, page.route.by)
    by_stream = groupby(_learners(page.database, tagged), lambda one: one.labels["stream"])
    every = [(name, list(group)) for name, group in by_stream]
    shown, pager = page.paginate(every, PANELS_PER_PAGE, "stream")
    styles = Styles(page.database)
    return {"streams": [_stream_context(*one, styles) for one in shown], "pager": pager}


def _stream_context(stream: str, found: list[_Learner], styles: Styles) -> Context:
    firsts = [one.labels | {"position": None, "history": None} for one in found]
    has_budgets = all(one["budgets"] == 1 for one in firsts)
    names = display_names.series_names(firsts, with_budget=has_budgets)
    named = list(zip(names, found, strict=True))
    tasks: dict[int, set[str]] = {}
    each, so_far = [], []
    for (name, one), style in zip(named[:MOST_SERIES], styles.of(firsts, names), strict=False):
        x, mean, low, high, cum_mean = (
            [step[key] for step in one.steps]
            for key in ("position", "mean", "low", "high", "cum_mean")
        )
        runs = text.counted(one.labels["runs"], "run")
        each.append(Series(name, style, "line", x, mean, note=runs))
        if one.labels["runs"] > 1:
            each[-1].low, each[-1].high = low, high
        so_far.append(Series(name, style, "line", x, cum_mean, note=runs))
        for step in one.steps:
            tasks.setdefault(step["position"], set()).update(step["tasks"])
    is_named = len(tasks) <= _MOST_TASK_TICKS and all(len(one) == 1 for one in tasks.values())
    ticks = [(at, f"{at} {min(one)[:16]}") for at, one in sorted(tasks.items()) if is_named]
    return {
        "name": stream,
        "learners": named,
        "each": Chart("Step", "Reward", each, x_kind="count", ticks=ticks),
        "so_far": Chart("Step", "Mean reward so far", so_far, x_kind="count", ticks=ticks),
        "left_out": len(named[MOST_SERIES:]),
    }


def _learners(database: Database, tagged: Selection) -> list[_Learner]:
    """The learners in `_groups`, in the order of their streams."""
    database.rows(_MAKE_STEPS)
    found = {one["series"]: _Learner(one, [], [], []) for one in database.rows(_SERIES).records()}
    parts = {"steps": _CURVES, "transfer": _transfer(tagged), "forgetting": _FORGETTING}
    for part, query in parts.items() if found else ():
        for row in database.rows(database.with_metrics(query)).records():
            getattr(found[row["series"]], part).append(row)
    return list(found.values())


def _transfer(tagged: Selection) -> str:
    """A query that compares each series of `_steps` with the runs alone that have its tags."""
    return f"""
        WITH alone AS (
            SELECT series, terms, reward
            FROM (
                SELECT {_TERMS} AS terms, {tagged.tags} AS split, reward FROM episodes
                WHERE {tagged.condition} AND stream IS NULL AND fork_of IS NULL
            )
            JOIN (SELECT DISTINCT series, terms, split FROM _steps) USING (terms, split)
        ),
        streamed AS (SELECT series, terms, reward FROM _steps)
        FROM transfer('streamed', 'alone', task := 'terms', by := ['series'])
        JOIN (SELECT terms, any_value(task) AS task FROM _steps GROUP BY terms) USING (terms)
        WHERE transfer IS NOT NULL ORDER BY task
    """
