"""Ranks a lab's headlines against each other, on the tasks that they share.

Means over different tasks cannot be compared, so each set of tasks that was run has its own
leaderboard. Its rows are the headlines that were given at least half of those tasks. Judged and
reported tasks are ranked separately, and so are tasks on different scales.

Rows are ranked on the tasks that all ranked rows have scored, and each task has the same weight.
"Mean reward" is `avg(reward)` of the row's episodes, and is shown if it differs.

So that one more run cannot undo a ranking, a row that lacks a shared task gets no rank if:

- Ranking it would leave fewer than half of the tasks that the best-covered row has scored.
- It is unfinished or was given only some of the tasks, and two other rows can be ranked without it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from scoreledger.projections.database import Database
from scoreledger.projections.headline import COUNTS, LABELS, ORDER, make_headline_episodes
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import BUDGET
from scoreledger.projections.scales import by_scale
from scoreledger.projections.selection import Selection

type Tasks = frozenset[int]  # each by the hash in _TASK

# Simulated scores and a stream's steps are ranked only among their own kind.
_TASK = "hash(task, task_digest, evidence = 'simulated', stream)"
_ENTRIES = f"""
    SELECT headline_id, list(task_id), list(episodes), list(task_id) FILTER (is_scored),
        bool_and(is_finished)
    FROM (
        SELECT headline_id, {_TASK} AS task_id, list(episode_id) AS episodes,
            count(reward) > 0 AS is_scored, min(planned_at) AS planned_at,
            bool_and(status IN ('finished', 'cancelled')) AS is_finished
        FROM _headline_episodes GROUP BY ALL
    )
    GROUP BY headline_id ORDER BY min(planned_at), headline_id
"""
_EXTREMES = f"""
    SELECT {_TASK} AS task_id, coalesce(min(reward), 0), coalesce(max(reward), 0), min(evidence)
    FROM _headline_episodes GROUP BY task_id
"""
_STANDINGS = f"""
    WITH shared AS (FROM _ranking_episodes WHERE is_shared)
    SELECT totals.*, compared.mean AS shared_mean, low, high, unit, units
    FROM (
        SELECT ranking, {LABELS}, {COUNTS},
            favg(reward) AS mean,
            count(DISTINCT task_id) FILTER (reward IS NOT NULL) AS scored_tasks,
            favg(spent_usd) FILTER (is_shared AND NOT excluded) AS shared_cost_usd,
            count(spent_usd) FILTER (is_shared AND NOT excluded) AS shared_with_cost,
            count(*) FILTER (is_shared AND NOT excluded) AS shared_episodes,
            max(stream) AS stream,
            count(DISTINCT attempt) AS attempts,
            count(*) FILTER (disputed) AS disputed,
            count(*) FILTER (regrades > 0) AS regraded,
            count(*) FILTER (disqualified AND counts) AS disqualified,
            count(open_flags) FILTER (counts) AS flagged,
            list(DISTINCT ({", ".join(BUDGET)})) AS budgets
        FROM _ranking_episodes LEFT JOIN log.open_flags USING (episode_id)
        GROUP BY ranking, headline_id
    ) AS totals
    LEFT JOIN confidence_interval('shared', task := 'task_id', by := ['ranking', 'headline_id'])
        AS compared USING (ranking, headline_id)
    ORDER BY ranking, shared_mean DESC NULLS LAST, {ORDER}
"""
_BY_TASK = """
    SELECT ranking, headline_id, task_id, task, task_digest,
        favg(reward) AS mean, count(reward) AS scored, count(*) AS episodes
    FROM _ranking_episodes GROUP BY ALL ORDER BY task, task_digest
"""


class Ranking(NamedTuple):
    tasks: Tasks
    shared: Tasks  # those that every ranked headline has scored
    listed: frozenset[int]  # by headline_id
    ranked: frozenset[int]

    @property
    def id(self) -> str:
        return sha256(ascii([sorted(self.tasks), min(self.listed)]).encode()).hexdigest()[:12]


class Standings(NamedTuple):
    """A ranking's figures, which are of the episodes on its tasks."""

    ranking: Ranking
    rows: list[Record]  # one for each headline, the best first
    cells: list[Record]  # one for each task and headline


class _Entry(NamedTuple):
    id: int
    episodes: dict[int, list[str]]  # by task
    scored: Tasks
    is_finished: bool

    def without(self, tasks: Tasks) -> "_Entry":
        return self._replace(episodes={k: v for k, v in self.episodes.items() if k not in tasks})


def rankings(database: Database, selection: Selection) -> list[Ranking]:
    """Rankings that compare headlines come first, then those of more tasks, then the latest."""
    make_headline_episodes(database, selection)
    entries = [
        _Entry(id_, dict(zip(tasks, episodes, strict=True)), frozenset(scored or ()), is_finished)
        for id_, tasks, episodes, scored, is_finished in database.rows(_ENTRIES).values
    ]
    found: dict[object, Ranking] = {}
    for tasks, apart in _task_sets(database, entries):
        candidates = [one.without(apart) for one in entries] if apart else entries
        new = _ranking(tasks, _entries_for(tasks, candidates))
        # Sets of tasks that come to the same comparison are one ranking.
        old = found.get(key := (new.ranked, new.shared) if new.ranked else tasks, new)
        found[key] = new._replace(tasks=old.tasks | tasks, listed=old.listed | new.listed)
    return sorted(found.values(), key=lambda one: (len(one.ranked) < 2, -len(one.tasks)))


def standings(database: Database, chosen: Sequence[Ranking]) -> list[Standings]:
    """The figures of some of the latest `rankings`."""
    if not chosen:
        return []
    _make_ranking_episodes(database, chosen)
    found = [Standings(one, [], []) for one in chosen]
    for row in database.rows(database.with_metrics(_STANDINGS)).records():
        found[row["ranking"]].rows.append(row)
    for cell in database.rows(_BY_TASK).records():
        found[cell["ranking"]].cells.append(cell)
    for number, one in enumerate(found):
        ranks = _ranks(database, number, one.ranking)
        for row in one.rows:
            row["rank"] = ranks.get(row["headline_id"])
    return found


def episodes_of(database: Database, headline_id: str, ranking: Ranking | None) -> list[str]:
    """The episodes of one headline of the latest `rankings`, on one ranking's tasks or on all."""
    rows = database.rows(
        f"SELECT episode_id, headline_id::VARCHAR, {_TASK} FROM _headline_episodes"
    )
    return [
        id_
        for id_, headline, task in rows.values
        if headline == headline_id and (ranking is None or task in ranking.tasks)
    ]


def _task_sets(database: Database, entries: list[_Entry]) -> Iterator[tuple[Tasks, Tasks]]:
    """The tasks of one scale that were run together, and those of other scales beside them."""
    scores = {
        task: [(task, least, evidence), (task, most, evidence)]
        for task, least, most, evidence in database.rows(_EXTREMES).values
    }
    for given in dict.fromkeys(frozenset(one.episodes) for one in reversed(entries)):
        for tasks in by_scale(score for task in sorted(given) for score in scores[task]):
            yield frozenset(tasks), given.difference(tasks)


def _entries_for(tasks: Tasks, entries: Iterable[_Entry]) -> list[_Entry]:
    """The entries with half of the tasks or more. Sweeps can share episodes, so one that was
    run on other tasks is left out where it would only repeat another's."""
    near = [one for one in entries if 2 * len(one.episodes.keys() & tasks) >= len(tasks)]
    held = {one.id: {e for task in tasks for e in one.episodes.get(task, ())} for one in near}
    holders = defaultdict[str, list[int]](list)
    kept = []
    for one in sorted(near, key=lambda one: (-len(held[one.id]), one.episodes.keys() != tasks)):
        own = held[one.id]
        if one.episodes.keys() == tasks or not any(own <= held[id_] for id_ in holders[min(own)]):
            kept.append(one.id)
            for episode in own:
                holders[episode].append(one.id)
    return [one for one in near if one.id in kept]


def _ranking(tasks: Tasks, entries: list[_Entry]) -> Ranking:
    """Each headline narrows the shared tasks to those that it has scored, as long as half remain.
    One that is unfinished, or was not given them all, does so only if nothing else is compared."""

    def narrowed(shared: Tasks, by: Iterable[_Entry]) -> Tasks:
        for one in sorted(by, key=lambda one: -len(one.scored & tasks)):
            if 2 * len(shared & one.scored) >= most > 0:
                shared &= one.scored
        return shared

    def covering(shared: Tasks) -> frozenset[int]:
        return frozenset(one.id for one in entries if shared and shared <= one.scored)

    most = max(len(one.scored & tasks) for one in entries)
    whole = [one for one in entries if one.is_finished and tasks <= one.episodes.keys()]
    shared = narrowed(tasks, whole)
    if len(covering(shared)) < 2:
        shared = narrowed(shared, entries)
    ranked = covering(shared)
    listed = frozenset(one.id for one in entries)
    return Ranking(tasks, shared if ranked else frozenset(), listed, ranked)


def _make_ranking_episodes(database: Database, chosen: Sequence[Ranking]) -> None:
    """The temporary table `_ranking_episodes`, in which `ranking` is a place in `chosen`."""

    def hashes(ids: Iterable[int]) -> str:
        return f"'{sorted(ids)}'::UBIGINT[]"

    values = (f"({n}, {', '.join(map(hashes, one))})" for n, one in enumerate(chosen))
    database.rows(f"""
        CREATE OR REPLACE TEMP TABLE _ranking_episodes AS
        WITH chosen (ranking, tasks, shared, listed, ranked) AS (VALUES {", ".join(values)}),
        members AS (
            SELECT ranking, unnest(listed) AS headline_id,
                list_contains(ranked, headline_id) AS is_ranked
            FROM chosen
        ),
        tasks AS (
            SELECT ranking, unnest(tasks) AS task_id, list_contains(shared, task_id) AS is_common
            FROM chosen
        ),
        counted AS (
            SELECT *, {_TASK} AS task_id, count(*) OVER (PARTITION BY headline_id) AS in_all
            FROM _headline_episodes
        )
        -- What a job planned is of all its tasks.
        SELECT *, is_ranked AND is_common AS is_shared
        FROM (
            SELECT * REPLACE (
                if(count(*) OVER (PARTITION BY ranking, headline_id) = in_all, share_of_job, NULL)
                    AS share_of_job
            )
            FROM counted JOIN members USING (headline_id) JOIN tasks USING (ranking, task_id)
        )
    """)


def _ranks(database: Database, number: int, ranking: Ranking) -> dict[int, int]:
    if len(ranking.ranked) < 2:
        return dict.fromkeys(ranking.ranked, 1)
    query = f"""
        WITH shared AS (FROM _ranking_episodes WHERE is_shared AND ranking = {number})
        SELECT headline_id, rank
        FROM rank_ranges('shared', entry := 'headline_id', task := 'task_id')
    """
    ranked = database.rows(database.with_metrics(query)).records()
    return {row["headline_id"]: row["rank"] for row in ranked}
