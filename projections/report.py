"""Scores by group. Unlike things are never pooled, and every mean shows its denominator."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from typing import Any

import msgspec

from scoreledger.ledger.errors import InputError
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Rows

type Record = dict[str, Any]

BUDGET = ("budget_sec", "budget_max_submissions", "budget_max_tokens", "budget_max_cost_usd")
GROUP = (
    *(
        "task",
        "task_digest",
        "regraded_by",
        "agent",
        "agent_version",
        "agent_digest",
        "model",
        *BUDGET,
    ),
    *("evidence", "isolation", "settings"),
    *("stream", "position", "history", "fork_of", "fork"),
)
_EPISODE_FIGURES = (
    "episodes",
    "scored",
    "mean",
    "std",
    "min",
    "max",
    "crashed",
    "resumed",
    "unscored",
    "regraded",
    "excluded",
    "disputed",
    "original_mean",
)
_TRACE_FIGURES = ("episodes", "submissions", "scored", "mean", "max")
_COLUMNS = f"""
    {", ".join(name for name in GROUP if name not in ("history", "fork"))}, episode_id, tags,
    status, cause, failure_category, reward, original_reward, resumes, regrades, excluded, disputed
"""
_WITH_TRACES = f"""
    SELECT {_COLUMNS}, sent, scored, mean, highest
    FROM episodes LEFT JOIN (
        SELECT episode_id, count(*) AS sent, count(score) AS scored, avg(score) AS mean,
            max(score) AS highest
        FROM submissions GROUP BY ALL
    ) USING (episode_id)
    WHERE NOT excluded
    ORDER BY planned_at, episode_id
"""


def episode_report(
    database: Database, only: Collection[str] | None = None, by: Sequence[str] = ()
) -> Rows:
    groups = _grouped(database, f"SELECT {_COLUMNS} FROM episodes", only, by)
    columns = [*GROUP, *map(tag_column, by), *_EPISODE_FIGURES]
    return Rows.of(columns, (labels | _episode_figures(members) for labels, members in groups))


def trace_report(
    database: Database, only: Collection[str] | None = None, by: Sequence[str] = ()
) -> Rows:
    groups = _grouped(database, _WITH_TRACES, only, by)
    columns = [*GROUP, *map(tag_column, by), *_TRACE_FIGURES]
    return Rows.of(columns, (labels | _trace_figures(members) for labels, members in groups))


def tag_column(tag: str) -> str:
    return f"tag_{tag}" if tag in (*GROUP, *_EPISODE_FIGURES, *_TRACE_FIGURES) else tag


def _grouped(
    database: Database, query: str, only: Collection[str] | None, by: Sequence[str]
) -> list[tuple[Record, list[Record]]]:
    episodes = [
        e for e in database.rows(query).records() if only is None or e["episode_id"] in only
    ]
    histories = _histories(database.state.specs) if any(e["stream"] for e in episodes) else {}
    known = {tag for episode in episodes for tag in episode["tags"]}
    if unknown := [tag for tag in by if tag not in known]:
        fix = f"the tags are {', '.join(sorted(known))}" if known else "set one with --tag"
        raise InputError(f"no episode has the tag {unknown[0]!r}: {fix}")
    labels: dict[bytes, Record] = {}
    members: defaultdict[bytes, list[Record]] = defaultdict(list)
    versions = {_agent(e): e["agent_version"] for e in episodes if e["agent_version"]}
    for episode in episodes:
        # An agent that never started told no version, and still belongs in the denominator.
        episode["agent_version"] = episode["agent_version"] or versions.get(_agent(episode))
        # A fork shares its past with its source and its siblings, so it is a group of its own.
        episode["fork"] = episode["fork_of"] and episode["episode_id"]
        episode["history"] = histories.get(episode["episode_id"])
        own = {name: episode[name] for name in GROUP}
        own |= {tag_column(tag): episode["tags"].get(tag) for tag in by}
        key = msgspec.json.encode(own, order="sorted")
        labels[key] = own
        members[key].append(episode)
    return sorted(((labels[key], members[key]) for key in labels), key=lambda g: _order(g[0]))


def _agent(episode: Record) -> tuple[str, ...]:
    return episode["agent"], episode["agent_digest"], episode["task_digest"], episode["isolation"]


def _histories(specs: Mapping[str, EpisodeSpec]) -> dict[str, str]:
    """For each later step of a stream, a hash of the tasks that the agent met before it."""
    histories: dict[str, str] = {}
    for id_, spec in specs.items():  # in the order of planning, so a predecessor comes first
        if before := specs.get(spec.predecessor or ""):
            past = histories.get(before.id, "") + before.task_digest
            histories[id_] = sha256(past.encode()).hexdigest()
    return histories


def _order(labels: Record) -> tuple[object, ...]:
    """Streams read in the order of their steps, and all else by task."""
    if labels["stream"] is None:
        return (False, labels["task"], labels["agent"], labels["model"] or "", 0)
    return (True, labels["stream"], labels["agent"], labels["model"] or "", labels["position"])


def _episode_figures(episodes: list[Record]) -> Record:
    rewards = [e["reward"] for e in episodes if e["reward"] is not None]
    unscored = Counter(_why_unscored(e) for e in episodes if e["reward"] is None)
    originals = [e["original_reward"] for e in episodes if e["original_reward"] is not None]
    return {
        "episodes": len(episodes),
        "scored": len(rewards),
        "mean": statistics.mean(rewards) if rewards else None,
        "std": _deviation(rewards),
        "min": min(rewards, default=None),
        "max": max(rewards, default=None),
        "crashed": sum(map(_has_crashed, episodes)),
        "resumed": sum(e["resumes"] > 0 for e in episodes),
        "unscored": dict(unscored.most_common()),
        "regraded": sum(e["regrades"] > 0 for e in episodes),
        "excluded": sum(e["excluded"] for e in episodes),
        "disputed": sum(e["disputed"] for e in episodes),
        "original_mean": statistics.mean(originals) if originals else None,
    }


def _has_crashed(episode: Record) -> bool:
    """An agent also exits with an error when its provider refuses it."""
    return bool(episode["cause"] == "agent_crash" and episode["failure_category"] != "provider")


def _why_unscored(episode: Record) -> str:
    why: str = episode["failure_category"] if episode["status"] == "finished" else episode["status"]
    return "excluded" if episode["excluded"] else why


def _deviation(rewards: list[float]) -> float | None:
    try:
        return statistics.stdev(rewards)
    except (statistics.StatisticsError, OverflowError):
        return None


def _trace_figures(episodes: list[Record]) -> Record:
    scored = [e for e in episodes if e["scored"]]
    total = sum(e["scored"] for e in scored)
    return {
        "episodes": len(episodes),
        "submissions": sum(e["sent"] or 0 for e in episodes),
        "scored": total,
        "mean": sum(e["mean"] * (e["scored"] / total) for e in scored) if scored else None,
        "max": max((e["highest"] for e in scored), default=None),
    }
