"""A sweep's headline: its mean over all tasks, with its interval, its counts and Harbor's mean.

Each arm, agent, model, set of settings and isolation has its own headline. So does each budget, if
one task was given several. Judged and reported tasks share one, whose `evidence` is
`judged+reported`. Forks are left out, and an episode that two sweeps plan counts in both. A variant
of an agent is named by its `arm` and `arm_version`, or else by the `shared_tags` that tell it
apart, or else by a hash.

`report --kind headline --format json` has these fields:

- `planned`, `finished`: counts of episodes.
- `scored_mean`, `scored`: the mean, and its episodes. `fair_mean` and `fair` are the same.
- `scored_low`, `scored_high`, `scored_unit`: the 95% interval. It is about
  `scored_mean_over_units`, the mean of the tasks' means.
- `reward_means`, `harbor_reward_means`: the mean of each named reward.
- `unknown` (by category), `excluded`, `superseded`: episodes that do not count.
- `disqualified`, `flagged`, and `mean_without_flagged`, which counts flagged episodes as failures.
- `retried`: episodes that `resume --retry` ran again.
- `undecided`: failures whose fault is unknown.
- `passed_with_exception`: successes after an exception, such as a timeout.
- `harbor_mean`, `with_result`, `low`, `high`, `unit`, `mean_over_units`: the mean as the trial's
  version of Harbor counts it, if `is_counted_by_harbor`. Before 0.26, a missing reward is 0.
  Version 0.26 leaves out trials with no valid reward, even if the agent crashed.
- `tokens`, `cost_usd`: totals, including retried tries. `with_tokens` and `with_cost` count the
  episodes that reported any.
"""

# tables/sql/outcomes.sql decides what each episode contributes, and
# tables/sql/headline_episodes.sql which episodes share a headline.

import json
from collections import defaultdict
from collections.abc import Sequence

from scoreledger.ledger.sql import literal, literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record, Rows
from scoreledger.projections.report import (
    ARM_COLUMNS,
    ARM_LABELS,
    ARMS,
    BUDGET,
    EVIDENCE_POOL,
    USAGE_TOTALS,
    named_means,
)
from scoreledger.projections.scales import by_scale
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables.lazy_tables import table_query

_OF_EPISODES = f"""
    episode_id, task, task_digest, agent, agent_version, agent_digest, model, settings, evidence,
    isolation, {", ".join(BUDGET)}, fork_of, planned_at, status, exception_type, reward,
    rescaled_reward, excluded, disputed, regrades, failure_category, stream, attempt,
    disqualified, used_sec, tags AS own_tags
"""
_OF_OUTCOMES = """
    episode_id, counts, is_undecided, lacks_primary, named_rewards, reward_if_disqualified,
    harbor_counts, harbor_reward, harbor_rewards, harbor_misses
"""
# LABELS, ORDER and COUNTS are for any query that groups `_headline_episodes`.
LABELS = f"""
    headline_id, any_value(label) AS sweep, any_value(agent) AS agent,
    max(agent_version) AS agent_version, any_value(agent_digest) AS agent_digest,
    any_value(model) AS model, any_value(settings) AS settings,
    {", ".join(f"any_value({name}) FILTER (is_grid) AS {name}" for name in BUDGET)},
    string_agg(DISTINCT evidence, '+' ORDER BY evidence) AS evidence,
    any_value(isolation) AS isolation, any_value(split) AS tags, {ARM_LABELS}
"""
ORDER = f"sweep, agent, model, {', '.join(BUDGET)}, tags::VARCHAR, arm, arm_version, headline_id"
COUNTS = f"""
    count(DISTINCT task) AS tasks,
    greatest(count(*), any_value(share_of_job)) AS planned,
    count(*) AS episodes,
    count(*) FILTER (status = 'finished') AS finished,
    count(*) FILTER (excluded) AS excluded,
    any_value(superseded_beside) AS superseded,
    count(reward) AS scored,
    count(*) FILTER (counts AND lacks_primary) AS without_primary,
    count(*) FILTER (harbor_counts) AS with_result,
    favg(harbor_reward) AS harbor_mean,
    coalesce(bool_and(reward IN (0, 1)) AND bool_and(harbor_reward IN (0, 1)) IS NOT false,
        bool_and(harbor_reward IN (0, 1)), true) AS is_pass_or_fail,
    bool_and(is_harbors) AS is_counted_by_harbor,
    {USAGE_TOTALS}
"""
_HEADLINES = f"""
    SELECT totals.* EXCLUDE (has_rewards),
        own.low AS scored_low, own.high AS scored_high,
        own.mean AS scored_mean_over_units, own.unit AS scored_unit,
        harbors.mean AS mean_over_units, harbors.unit,
        if(has_rewards, harbors.low, NULL) AS low, if(has_rewards, harbors.high, NULL) AS high
    FROM (
        SELECT
            {LABELS},
            {COUNTS},
            coalesce(fsum(reward), 0) AS reward_sum,
            favg(reward) AS scored_mean,
            scored AS fair,
            scored_mean AS fair_mean,
            to_json(coalesce(histogram(failure_category) FILTER (
                status = 'finished' AND NOT counts AND NOT excluded
            ), MAP {{}})) AS unknown,
            count(*) FILTER (is_undecided AND NOT excluded) AS undecided,
            count(*) FILTER (disqualified AND counts) AS disqualified,
            count(open_flags) FILTER (counts) AS flagged,
            favg(if(open_flags > 0, reward_if_disqualified, reward)) FILTER (reward IS NOT NULL)
                AS mean_without_flagged,
            count(rescaled_reward) AS rescaled,
            favg(rescaled_reward) AS rescaled_mean,
            count(*) FILTER (counts) AS counted,
            {named_means("named_rewards", "counts")} AS reward_means,
            {named_means("harbor_rewards", "harbor_counts")} AS harbor_reward_means,
            count(*) FILTER (harbor_misses) AS missing_as_zero,
            missing_as_zero < with_result AS has_rewards,
            count(exception_type) FILTER (reward IS NOT NULL AND failure_category IS NULL)
                AS passed_with_exception,
            count(*) FILTER (episode_id IN (
                SELECT episode_id FROM corrections WHERE kind = 'retried'
            )) AS retried
        FROM _headline_episodes LEFT JOIN log.open_flags USING (episode_id)
        GROUP BY headline_id
    ) AS totals
    JOIN confidence_interval('_headline_episodes', by := ['headline_id']) AS own USING (headline_id)
    JOIN confidence_interval('_headline_episodes', score := 'harbor_reward', by := ['headline_id'])
        AS harbors USING (headline_id)
    ORDER BY {ORDER}
"""
_SCORES = """
    SELECT headline_id, list((task_id, extreme, evidence) ORDER BY task_id, extreme)
    FROM (
        SELECT headline_id, hash(task, task_digest) AS task_id, any_value(evidence) AS evidence,
            unnest([min(reward), max(reward)]) AS extreme
        FROM _headline_episodes WHERE reward IS NOT NULL GROUP BY headline_id, task_id
    )
    GROUP BY headline_id
"""
_BY_SCALE = """
    WITH members AS (
        SELECT unnest(from_json(
            ?, '[{"headline_id": "UBIGINT", "task_id": "UBIGINT", "scale": "INTEGER"}]'
        ), recursive := true)
    ),
    scaled AS (
        FROM (SELECT *, hash(task, task_digest) AS task_id FROM _headline_episodes)
        JOIN members USING (headline_id, task_id)
    )
    SELECT totals.* EXCLUDE (scale), low, high
    FROM (
        SELECT headline_id, scale, list(DISTINCT task ORDER BY task) AS tasks,
            count(reward) AS scored, favg(reward) AS mean,
            bool_and(reward IN (0, 1)) AS is_pass_or_fail
        FROM scaled GROUP BY ALL
    ) AS totals
    JOIN confidence_interval('scaled', by := ['headline_id', 'scale']) USING (headline_id, scale)
    ORDER BY scale
"""
_ADDED = (*ARM_COLUMNS, "retried", "is_counted_by_harbor", "scales")
_MEANS = (
    *("scored_mean", "fair_mean", "scored_low", "scored_high", "scored_mean_over_units"),
    *("harbor_mean", "low", "high", "mean_over_units", "mean_without_flagged"),
)
_WITH_EPISODES = f"""
    SELECT {LABELS}, {COUNTS}, list({{
        episode_id: episode_id, task: task, attempt: attempt, status: status, reward: reward,
        rescaled_reward: rescaled_reward, counts: counts, excluded: excluded,
        failure_category: failure_category, exception_type: exception_type, used_sec: used_sec
    }} ORDER BY task, attempt, planned_at, episode_id) AS members
    FROM _headline_episodes
    GROUP BY headline_id
    ORDER BY {ORDER}
"""


def headlines(database: Database, selection: Selection) -> Rows:
    """One for each arm, even if some of its tasks are judged and others reported."""
    make_headline_episodes(database, selection, by_evidence=False)
    rows = database.rows(database.with_metrics(_HEADLINES))
    records, scales = rows.records(), _scales(database)
    for one in records:
        one["scales"] = scales.get(one["headline_id"], [])
        if len(one["scales"]) > 1 and "+" in one["evidence"]:
            one |= dict.fromkeys(_MEANS)
    columns = [name for name in rows.columns if name != "headline_id"]
    return Rows.of(with_new_columns_last([*columns, "scales"]), records)


def with_new_columns_last(columns: Sequence[str]) -> list[str]:
    """So that a reader of CSV finds the others where they were."""
    return sorted(columns, key=lambda name: name in _ADDED)


def _scales(database: Database) -> dict[int, list[Record]]:
    """For each headline whose tasks' scales differ, the mean on each."""
    members = []
    for headline, scores in database.rows(_SCORES).values:
        if len(scales := by_scale(scores)) > 1:
            members += [
                {"headline_id": headline, "task_id": task, "scale": number}
                for number, tasks in enumerate(scales)
                for task in tasks
            ]
    found = defaultdict[int, list[Record]](list)
    if members:
        query = database.with_metrics(_BY_SCALE).replace("?", literal(json.dumps(members)))
        for one in database.rows(query).records():
            found[one.pop("headline_id")].append(one)
    return found


def headlines_with_episodes(database: Database, selection: Selection) -> Rows:
    """Each headline's labels and counts, with its episodes as `members`."""
    make_headline_episodes(database, selection)
    return database.rows(_WITH_EPISODES)


def make_headline_episodes(
    database: Database, selection: Selection, *, by_evidence: bool = True
) -> None:
    """The temporary table `_headline_episodes`, a name that no custom projection can have.

    An episode that several sweeps plan has a row under each. What ranks or gates by a mean keeps
    judged and reported tasks apart, `by_evidence`.
    """
    pool = "evidence" if by_evidence else EVIDENCE_POOL
    plans = selection.plans
    only = "true" if plans is None else f"list_has_any(sweep_ids, ARRAY({literals(plans)}))"
    database.rows(f"""
        CREATE OR REPLACE TEMP TABLE _headline_episodes AS
        WITH chosen AS (
            FROM (
                SELECT {_OF_EPISODES}, {selection.tags} AS split, {pool} AS pool
                FROM episodes WHERE {selection.condition}
            )
            JOIN ({ARMS}) USING (episode_id)
            JOIN (
                SELECT episode_id, evidence = 'reported'
                    OR (evidence = 'imported' AND executor IN ('harbor', 'terminal-bench'))
                    AS is_harbors
                FROM log.results
            ) USING (episode_id)
            JOIN (SELECT {_OF_OUTCOMES} FROM log.outcomes) USING (episode_id)
            JOIN (
                SELECT episode_id, sweep AS label, superseded FROM log.sweep_episodes WHERE {only}
            ) USING (episode_id)
            JOIN (SELECT name AS label, job.planned AS job_size, job.agents FROM log.sweep_groups)
                USING (label)
            LEFT JOIN log.episode_usage USING (episode_id)
        )
        FROM ({table_query("headline_episodes")})
    """)
