"""Two sets of episodes, compared task by task.

A side's `NAME=VALUE` is a tag, or a column such as `sweep`, `agent`, `model` or `budget_sec`. An
arm that you edited means its latest version, and `long,arm_version=1` is the one that `report`
calls `long v1`.

Tasks pair by their content. If a side is imported, they pair by name, without a prefix such as
`terminal-bench/`. A task that has a `rescaled_reward` is compared by that. Cost, tokens and time
are means over the scored episodes of the paired tasks.

The table of `--on` needs `episode_id`, and at most one row for each episode. Episodes with no value
are left out, and there is no gate.

JSON and CSV have these fields:

- `tasks` to `only_b`: as in the metric `compare`, by raw reward unless there is a gate. For one
  task, `low` and `high` are the verdict's.
- `verdict`: `better`, `worse` or `undecided`. With `--on`, it is `higher` or `lower` instead.
- `verdict_reason`, `more_runs`: the sentence, and its advice.
- `verdict_low`, `verdict_high`, `verdict_unit`: the printed interval, over `task` or `attempt`.
- `scales`, `on`: the number of scales, and the column.
- `cost_usd_`, `tokens_` and `sec_`, each followed by `a`, `b`, `difference`, `low` and `high`.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from statistics import mean
from typing import NamedTuple

from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from scoreledger.ledger.sql import identifier, literal
from scoreledger.projections.database import Database
from scoreledger.projections.difference import Estimate, Finding, Pair, estimate
from scoreledger.projections.gate import Count, Gate, no_worse, shortfall
from scoreledger.projections.query_result import Record, Rows
from scoreledger.projections.report import BUDGET
from scoreledger.projections.scales import RESCALED, by_scale
from scoreledger.projections.sides import Side, comparable_episodes, find_side
from scoreledger.text import counted, listed

_SHOULD_MATCH = ("evidence", "isolation", *BUDGET)  # between the two sides of a pair
_SPENDING = ("cost_usd", "tokens", "sec")
_SIDE_COLUMNS = """'[{"pair": "VARCHAR", "task": "VARCHAR", "reward": "DOUBLE"}]'"""
_BY_TASK = """
    SELECT coalesce(a.task, b.task) AS task, a.scored AS scored_a, b.scored AS scored_b,
        a.mean AS mean_a, b.mean AS mean_b, b.mean - a.mean AS difference
    FROM (SELECT pair, min(task) AS task, count(reward) AS scored, favg(reward) AS mean
        FROM side_a GROUP BY pair) AS a
    FULL JOIN (SELECT pair, min(task) AS task, count(reward) AS scored, favg(reward) AS mean
        FROM side_b GROUP BY pair) AS b USING (pair)
    ORDER BY difference NULLS LAST, task
"""

type _Sides = Sequence[list[Record]]  # A's episodes, and B's


class Means(NamedTuple):
    """Both sides' means of one amount, over the tasks where both sides know it."""

    a: float
    b: float
    difference: Estimate
    known: int  # episodes


class Comparison(NamedTuple):
    summary: Rows
    by_task: Rows
    warnings: list[str]
    gate: Gate | None
    finding: Finding | None  # None where no task pairs up
    spending: dict[str, Means]  # per episode: those of cost_usd, tokens and sec that are known
    # As `summary` and `by_task`, but always by the scores that the verdict is about.
    figures: Record
    tasks: list[Record]

    # `tasks` begins with the pairs, B's worst first, so the counts divide it.
    @property
    def worse(self) -> list[Record]:
        return self.tasks[: self.figures["losses"]]

    @property
    def better(self) -> list[Record]:
        return self.tasks[: self.figures["tasks"]][::-1][: self.figures["wins"]]

    @property
    def unpaired(self) -> list[Record]:
        return self.tasks[self.figures["tasks"] :]


def compare(
    database: Database,
    a: str,
    b: str,
    *,
    as_harbor: bool = False,
    margin: float | None = None,
    on: str | None = None,
) -> Comparison:
    """With a `margin`, it also judges whether B is worse than A by more than that. `on` is a
    TABLE.COLUMN to compare in place of the reward."""
    episodes = comparable_episodes(database)
    for one in episodes if as_harbor else ():
        one["reward"] = one["harbor_reward"]
    if on is not None:
        values = _column(database, on)
        for one in episodes:
            counts = one["reward"] is not None or one["counts"]
            one["reward"] = values.get(one["episode_id"]) if counts else None
            one["rescaled_reward"] = None
    first, second = (find_side(database, episodes, text) for text in (a, b))
    return compare_sides(database, first, second, margin=margin, on=on)


def compare_sides(
    database: Database,
    first: Side,
    second: Side,
    *,
    margin: float | None = None,
    on: str | None = None,
) -> Comparison:
    (a, side_a, notes_a), (b, side_b, notes_b) = first, second
    sides = side_a, side_b
    # Another tool's digests and name prefixes change from one of its versions to the next.
    by_name = any(one["evidence"] == "imported" for side in sides for one in side)
    # On a task with a scale less may be better, so the verdict takes the rescaled reward.
    scaled = _tasks_with_a_scale(side_a) & _tasks_with_a_scale(side_b)
    for one in side_a + side_b:
        one["pair"] = _name(one) if by_name else one["task_digest"]
        one["is_rescaled"] = _name(one) in scaled and one["reward"] is not None
        one["score"] = (one["rescaled_reward"] or 0) if one["is_rescaled"] else one["reward"]

    finding = _finding(sides, has_one_unit=on is not None)
    if finding is None:
        same = "name" if by_name else "content"
        problem = f"{a} and {b} have scored no task of the same {same}, so nothing pairs up"
        if on is not None:
            raise InputError(f"{a} and {b} have a value of {on} on no task of the same {same}")
        if any(one["counts"] and one["reward"] is None for side in sides for one in side):
            raise InputError(f"{problem}: choose one of their named rewards with --reward")
        if margin is None:
            raise InputError(problem)

    figures, tasks = _figures(database, sides, "score")
    is_raw = scaled and margin is None
    summary, by_task = _figures(database, sides, "reward") if is_raw else (dict(figures), tasks)
    if finding and finding.is_mixed and any(map(_mixes_evidence, sides)):
        summary |= dict.fromkeys(("mean_a", "mean_b", "difference", "low", "high"))
    elif finding and len(finding.pairs) == 1 and not is_raw:
        summary |= _interval(finding.estimate, "")
    missing = shortfall(
        _episode_count(database, side_a),
        _episode_count(database, side_b),
        Count(figures["tasks"], figures["tasks"] + figures["only_a"]),
    )
    spending = _spending(sides)
    summary = {"a": a, "b": b} | summary | {"on": on} | _verdict_fields(finding, on, missing)
    summary |= _spending_fields(spending)

    warnings = [*notes_a, *notes_b, *_warnings(side_a, side_b, by_name=by_name, on=on)]
    if scaled:
        raw = ", but for the means, wins and losses of --tasks, JSON and CSV" if is_raw else ""
        warnings.append(f"tasks with a scale ({len(scaled)}) use their rescaled reward{raw}")
    gate = None
    if margin is not None:
        gate = Gate([verdict := no_worse(finding, margin, missing)])
        summary |= {"gate": verdict.outcome, "gate_reason": verdict.reason}
        scores = [one["score"] for one in side_a + side_b if one["score"] is not None]
        if scores and margin >= 1 >= max(scores) - min(scores) > 0:
            warnings.append(
                f"no score here can drop by more than the margin: for points, give {margin:g}%"
            )
    rows = Rows.of(list(summary), [summary])
    return Comparison(rows, by_task, warnings, gate, finding, spending, figures, tasks.records())


def episodes_of_side(database: Database, text: str) -> list[str]:
    side = find_side(database, comparable_episodes(database), text)
    return [one["episode_id"] for one in side.episodes]


def means(pairs: Sequence[Pair]) -> Means:
    a, b = mean(mean(pair.a) for pair in pairs), mean(mean(pair.b) for pair in pairs)
    return Means(a, b, estimate(pairs), sum(len(pair.a) + len(pair.b) for pair in pairs))


def _column(database: Database, on: str) -> dict[str, float]:
    """Each episode's value. True is 1, and a value that is not finite is unknown."""
    table, _, column = on.strip().rpartition(".")
    if not table:
        raise InputError(f"--on takes TABLE.COLUMN, such as episodes.used_sec, and not {on!r}")
    source = f"FROM {identifier(table)}"
    names = [
        name.lower() for name in database.rows(database.ready_for(f"{source} LIMIT 0")).columns
    ]
    if "episode_id" not in names:
        raise InputError(f"{table} has no column episode_id: give it a row for each episode")
    if column.lower() not in names:
        fix = did_you_mean(column, names, f"choose from {', '.join(names)}")
        raise InputError(f"{table} has no column {column!r}: {fix}")
    query = f"SELECT episode_id::VARCHAR, {identifier(column)} {source} WHERE episode_id NOT NULL"
    rows = database.rows(query).values
    if len(dict.fromkeys(id_ for id_, _ in rows)) < len(rows):
        raise InputError(
            f"{table} has several rows for one episode: compare on a projection that groups it "
            "by episode_id"
        )
    if not all(isinstance(value, int | float | Decimal | None) for _, value in rows):
        raise InputError(f"{on} does not hold numbers: choose another column, or cast it")
    return {id_: float(value) for id_, value in rows if value is not None and math.isfinite(value)}


def _pairs(sides: _Sides, amount: str) -> dict[str, Pair]:
    """Pairs only the episodes that have a score."""
    found: dict[str, tuple[str, list[float], list[float]]] = {}
    for is_b, side in enumerate(sides):
        for one in side:
            if one["score"] is not None and one[amount] is not None:
                _, a, b = found.setdefault(one["pair"], (one["task"], [], []))
                (b if is_b else a).append(one[amount])
    return {key: Pair(task, a, b) for key, (task, a, b) in sorted(found.items()) if a and b}


def _finding(sides: _Sides, *, has_one_unit: bool) -> Finding | None:
    if not (pairs := _pairs(sides, "score")):
        return None
    scores = (
        (one["pair"], one["score"], RESCALED if one["is_rescaled"] else one["evidence"])
        for side in sides
        for one in side
        if one["score"] is not None and one["pair"] in pairs
    )
    scales = [list(pairs)] if has_one_unit else by_scale(scores)
    return Finding([[pairs[key] for key in scale] for scale in scales])


def _figures(database: Database, sides: _Sides, score: str) -> tuple[Record, Rows]:
    """The metric `compare`, and a row for each task."""
    for table, side in zip(("side_a", "side_b"), sides, strict=True):
        rows = json.dumps(
            [{"pair": e["pair"], "task": e["task"], "reward": e[score]} for e in side]
        )
        database.rows(f"""
            CREATE OR REPLACE TEMP TABLE {table} AS
            SELECT unnest(from_json({literal(rows)}, {_SIDE_COLUMNS}), recursive := true)
        """)
    query = database.with_metrics("FROM compare('side_a', 'side_b', task := 'pair')")
    return database.rows(query).records()[0], database.rows(_BY_TASK)


def _verdict_fields(finding: Finding | None, on: str | None, missing: str | None) -> Record:
    words = ("higher", "lower") if on else ("better", "worse")
    direction = finding.direction if finding else 0
    sentence = finding.verdict(words) if finding else "Too few runs to tell: no task pairs up"
    advice = finding and finding.advice
    return {
        "verdict": words[direction < 0] if direction else "undecided",
        "verdict_reason": sentence + (f"; but {missing}." if missing else "."),
        "verdict_unit": finding and finding.estimate.unit,
        **_interval(finding.estimate if finding and not finding.is_mixed else None, "verdict_"),
        "scales": len(finding.scales) if finding else 0,
        "more_runs": advice and advice.runs,
    }


def _spending(sides: _Sides) -> dict[str, Means]:
    pairs = {name: list(_pairs(sides, name).values()) for name in _SPENDING}
    return {name: means(own) for name, own in pairs.items() if own}


def _spending_fields(spending: dict[str, Means]) -> Record:
    fields: Record = {}
    for name in _SPENDING:
        found = spending.get(name)
        fields |= {
            f"{name}_a": found and found.a,
            f"{name}_b": found and found.b,
            f"{name}_difference": found and found.difference.difference,
            **_interval(found.difference if found else None, f"{name}_"),
        }
    return fields


def _interval(found: Estimate | None, prefix: str) -> Record:
    low, high = (found and found.interval) or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def _mixes_evidence(side: list[Record]) -> bool:
    return len({one["evidence"] for one in side if one["score"] is not None}) > 1


def _tasks_with_a_scale(side: list[Record]) -> set[str]:
    return {_name(one) for one in side if one["rescaled_reward"] is not None}


def _episode_count(database: Database, side: list[Record]) -> Count:
    """An imported job gives each of its agents the same trials, though some may never begin."""
    planned, in_sweep = len(side), Counter(one["sweep"] for one in side)
    for group in sweep_groups(database.state):
        if group.name in in_sweep and group.job and group.job.planned:
            share = math.ceil(group.job.planned / (group.job.agents or 1))
            planned += min(group.never_begun(database.state), max(share - in_sweep[group.name], 0))
    return Count(sum(one["reward"] is not None for one in side), planned)


def _warnings(a: list[Record], b: list[Record], *, by_name: bool, on: str | None) -> list[str]:
    def by_task(side: list[Record]) -> dict[str, Record]:
        return {_name(one): one for one in side if one["reward"] is not None}

    of_a, of_b = by_task(a), by_task(b)
    pairs = [(of_a[task], of_b[task]) for task in of_a.keys() & of_b.keys()]
    warnings = [
        f"the two differ in {name}"
        for name in _SHOULD_MATCH
        if any(left[name] != right[name] for left, right in pairs)
    ]
    if edited := sorted(x["task"] for x, y in pairs if x["task_digest"] != y["task_digest"]):
        effect = "are paired by name all the same" if by_name else "are not paired"
        warnings.append(f"tasks of one name and different content ({listed(edited, 3)}) {effect}")
    if unscored := sum(one["reward"] is None for one in a + b):
        warnings.append(f"episodes whose {on or 'reward'} is unknown ({unscored}) are left out")
    paired = [one for one in a + b if _name(one) in of_a and _name(one) in of_b]
    if unfair := sum(not one["counts"] for one in paired if one["reward"] is not None):
        warnings.append(f"failures that were not the agent's fault ({unfair}) count")
    if shared := len({one["episode_id"] for one in a} & {one["episode_id"] for one in b}):
        warnings.append(f"some episodes ({shared}) are on both sides")
    if any(one["stream"] for one in a + b):
        warnings.append("a stream's steps build on each other, so the interval is too narrow")
    if _mixes_evidence(a) or _mixes_evidence(b):
        kinds = Counter(left["evidence"] for left, _ in pairs)
        parts = (counted(count, f"{kind} task") for kind, count in sorted(kinds.items()))
        warnings.append(f"the evidence is mixed: {', '.join(parts)}")
    if reported := sum(one["usage_evidence"] == "reported" for one in paired):
        warnings.append(f"tokens and cost are the agent's own count in some episodes ({reported})")
    return warnings


def _name(episode: Record) -> str:
    return str(episode["task"]).rpartition("/")[2]
