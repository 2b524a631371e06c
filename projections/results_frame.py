"""The tables as DataFrames in tide-eval's shape: a row for each result, a column for each tag."""

import json

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from scoreledger.errors import InputError
from scoreledger.projections.database import Database

_EPISODES = """
    SELECT
        coalesce(key, episode_id) AS key,
        'episode' AS kind,
        task,
        CASE
            WHEN evidence = 'simulated' THEN 'fake://'
            WHEN isolation = 'none' THEN 'local://'
            ELSE 'harbor://'
        END || episode_id AS uri,
        epoch(coalesce(finished_at, planned_at)) AS created_at,
        episode_id, sweep, task_digest, agent, agent_version, agent_digest, model, attempt,
        budget_sec / 3600 AS budget,
        budget_sec / 3600 AS budget_time_h,
        budget_max_submissions, budget_max_tokens, budget_max_cost_usd,
        stream, position, fork_of, evidence, isolation, regraded_by, tags,
        status, reward, rescaled_reward, rewards,
        CASE
            WHEN superseded THEN 'superseded'
            WHEN status <> 'finished' THEN status
            WHEN excluded THEN 'excluded'
            WHEN disqualified THEN 'disqualified'
            ELSE coalesce(exception_type, CASE WHEN reward IS NULL THEN failure_category END)
        END AS error,
        failure_category, original_reward, regrades, excluded, superseded, disputed, resumes,
        disqualified,
        COLUMNS('^used_')
    FROM episodes
"""
# Both are in the order of the episodes' ids, so no row needs an id to find its episode by.
_SUBMISSIONS = "SELECT n, t, score, best, reason, epoch(time) AS time FROM submissions"
_COUNTS = "SELECT episode_id, count(*) AS count FROM submissions GROUP BY ALL ORDER BY episode_id"
_TRACE_COLUMNS = ("n", "t", "score", "best", "reason")
# tide-eval has no such columns of its own, so its users' scripts set and group by them as tags.
_TAGS_MAY_SET = ("agent", "model", "sweep", "attempt", "stream", "position", "budget")


def results_frame(database: Database, kind: str | None) -> pd.DataFrame:
    if kind not in (None, "episode", "trace"):
        raise InputError(f'the kind is "episode" or "trace", not {kind!r}')
    episodes, labels = _episodes(database)
    if kind == "episode":
        return episodes
    traces = _traces(database, episodes, labels)
    return traces if kind else pd.concat([episodes, traces], ignore_index=True)


def _episodes(database: Database) -> tuple[pd.DataFrame, list[str]]:
    """Also returns the names of the columns that describe each of an episode's submissions."""
    frame = _with_nan(database.frame(_EPISODES))
    labels = list(frame.columns[: list(frame.columns).index("tags")])
    tags = pd.json_normalize([json.loads(text) for text in frame.pop("tags")])
    for name in tags.columns:
        if name in _TAGS_MAY_SET:
            own = frame[name].astype(object)
            frame[name] = own.where(tags[name].isna(), tags[name]).infer_objects()
            continue
        column = name
        while column in frame.columns or column in _TRACE_COLUMNS:
            column = f"tag_{column}"
        frame[column] = tags[name]
        labels.append(column)
    rewards = pd.DataFrame([json.loads(text) for text in frame.pop("rewards")])
    for name in rewards.columns.difference(["reward"]):
        is_taken = name in (*frame.columns, *_TRACE_COLUMNS)
        frame[f"reward_{name}" if is_taken else name] = rewards[name]
    return frame, labels


def _traces(database: Database, episodes: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Built from arrays: on a million rows, each step through a whole frame would copy it."""
    counts, submissions = database.frame(_COUNTS), _with_nan(database.frame(_SUBMISSIONS))
    places = pd.Index(episodes["episode_id"]).get_indexer(pd.Index(counts["episode_id"]))
    owners = np.repeat(places, counts["count"])
    counts_in = (
        ~episodes[["excluded", "superseded", "disqualified"]].any(axis=1).to_numpy(bool)[owners]
    )
    if not counts_in.all():
        owners, submissions = owners[counts_in], submissions[counts_in].reset_index(drop=True)
    numbers, distinct = pd.factorize(submissions["n"])
    suffixes = np.array([f"#t{n}" for n in distinct], object)
    own: dict[str, object] = {
        "key": episodes["key"].to_numpy(object)[owners] + suffixes[numbers],
        "kind": pd.Series(["trace"]).array.repeat(len(owners)),
        "created_at": submissions.pop("time"),
    }
    columns = {
        name: own[name] if name in own else _spread(episodes[name], owners) for name in labels
    }
    return pd.DataFrame(columns | dict(submissions.items()), copy=False)


def _spread(column: pd.Series, owners: NDArray[np.intp]) -> pd.Series:
    return pd.Series(column.array[owners], dtype=column.dtype, copy=False)


def _with_nan(frame: pd.DataFrame) -> pd.DataFrame:
    """Unknown counts become NaN, as in tide-eval: pandas' own NA raises in a comparison."""
    nullable = [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.Int64Dtype)]
    return frame.astype(dict.fromkeys(nullable, float))
