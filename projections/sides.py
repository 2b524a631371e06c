"""Finds the episodes that a user means by one side of a comparison."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.episode_spec import ARM_TAG
from scoreledger.ledger.fold.lookup import find_sweeps
from scoreledger.ledger.fold.sweep_membership import sweep_names
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import ARMS, BUDGET
from scoreledger.text import counted

_NAMED = ("sweep", "agent", "model", "arm")  # what a bare word may be, in this order
# Within one side, these must be equal, and so must the next among the attempts at each task.
_OF_SIDE = ("agent", "model", "isolation", "agent_digest", "settings")
_OF_TASK = ("evidence", *BUDGET, "task_digest")
_EPISODES = f"""
    SELECT episode_id, task, tags, stream, counts, {", ".join((*_OF_SIDE, *_OF_TASK))},
        episodes.sweep, sweep_id, arm, arm_version, episodes.reward, harbor_reward, rescaled_reward,
        spent_usd AS cost_usd, spent_tokens AS tokens, used_sec AS sec, usage_evidence
    FROM episodes
    JOIN log.outcomes USING (episode_id)
    JOIN ({ARMS}) USING (episode_id)
    JOIN (SELECT episode_id, plan_rank FROM log.results) USING (episode_id)
    LEFT JOIN log.episode_usage USING (episode_id)
    WHERE fork_of IS NULL AND NOT excluded AND NOT episodes.superseded
    ORDER BY plan_rank
"""


class Side(NamedTuple):
    name: str
    episodes: list[Record]
    notes: list[str]


def comparable_episodes(database: Database) -> list[Record]:
    return database.rows(_EPISODES).records()


def find_side(database: Database, episodes: list[Record], text: str) -> Side:
    known = {one[name]: name for name in _NAMED[::-1] for one in episodes if one[name]}
    known |= {sweep.plan.name: "sweep" for sweep in database.state.sweeps.values()}
    known |= dict.fromkeys(sweep_names(database.state).values(), "sweep")
    chosen, names, notes = episodes, set[str](), []
    for term in [text] if text in known else map(str.strip, text.split(",")):
        name, value = _meaning(database, known, term)
        ids = _ids_with(database, episodes, name, value)
        chosen = [one for one in chosen if one["episode_id"] in ids]
        names.add(name)
        if term == value and name != "arm" and any(one["arm"] == term for one in episodes):
            notes.append(f"{term} means the {name} of that name: for the arm, give arm={term}")
    if not chosen:
        raise InputError(
            f"no episode matches all of {text}: `scoreledger report` shows what there is"
        )
    side = as_side(database, text, chosen, is_arm=ARM_TAG in names)
    return side._replace(notes=[*notes, *side.notes])


def as_side(database: Database, text: str, chosen: list[Record], *, is_arm: bool) -> Side:
    notes = []
    if is_arm and len(latest := _latest_version(database, chosen)) < len(chosen):
        others = counted(len(chosen) - len(latest), "episode")
        notes.append(f"{text} means the arm as it was last run, without {others} of other versions")
        chosen = latest
    _refuse_mixed_conditions(chosen, text)
    return Side(text, chosen, notes)


def variants_by_sweep(episodes: list[Record]) -> list[list[list[Record]]]:
    """The episodes of each arm or agent, grouped with those that were run beside it. Named arms
    that were given several models have a group for each. All are in the order of planning."""
    setups = Counter(
        (arm, n) for arm, n, _ in {(e["arm"], e["sweep_id"], e["model"]) for e in episodes}
    )
    crossed = {arm for (arm, _), models in setups.items() if arm and models > 1}
    groups = defaultdict[str, dict[str, list[Record]]](dict)
    for one in episodes:
        group = groups[_text([one["sweep"], one["model"] if one["arm"] in crossed else None])]
        group.setdefault(one["arm"] or _text([one[name] for name in _OF_SIDE]), []).append(one)
    return [list(group.values()) for group in groups.values() if len(group) > 1]


def _meaning(database: Database, known: dict[str, str], term: str) -> tuple[str, str]:
    if term in known:
        return known[term], term
    name, has_value, value = term.partition("=")
    if has_value:
        return name, value
    agent, _, arm = term.partition("@")
    if known.get(agent) == "agent" and known.get(arm) == ARM_TAG:  # as `report` prints it
        return ARM_TAG, arm
    try:
        find_sweeps(database.state, term)  # by the start of its id
    except InputError:
        fix = did_you_mean(term, known, "name one of those, or a tag as NAME=VALUE")
        raise InputError(f"no sweep, arm, agent or model is called {term!r}: {fix}") from None
    return "sweep", term


def _ids_with(database: Database, episodes: list[Record], name: str, value: str) -> set[str]:
    if name == "sweep":
        plans = literals(find_sweeps(database.state, value))
        planned = database.rows(f"""
            SELECT episode_id FROM log.sweep_episodes
            WHERE list_has_any(sweep_ids, ARRAY({plans})) AND NOT superseded
        """)
        return {id_ for (id_,) in planned.values}

    def fits(one: Record) -> bool:
        found = one["tags"].get(name, one.get(name))
        return found is not None and _text(found) in (value, f"{value}.0")

    return {one["episode_id"] for one in episodes if fits(one)}


def _latest_version(database: Database, arm: list[Record]) -> list[Record]:
    """The episodes that are set up as in the arm's latest plan, on each task as last planned."""
    state = database.state
    place = {id_: n for n, plan in enumerate(state.plan_order) for id_ in state.sweeps[plan].specs}

    def as_last_planned(episodes: list[Record], names: tuple[str, ...]) -> list[Record]:
        setups = [(place.get(e["episode_id"], -1), _text([e[n] for n in names])) for e in episodes]
        last = max(setups)[0]
        latest = {setup for at, setup in setups if at == last}
        return [one for one, (_, setup) in zip(episodes, setups, strict=True) if setup in latest]

    by_task = defaultdict[str, list[Record]](list)
    for one in as_last_planned(arm, _OF_SIDE):
        by_task[one["task"]].append(one)
    return [one for own in by_task.values() for one in as_last_planned(own, _OF_TASK)]


def _refuse_mixed_conditions(side: list[Record], text: str) -> None:
    scored = [one for one in side if one["reward"] is not None]
    # A task decides whether it is judged or reported, but not whether it is run at all.
    is_simulated = {one["evidence"] == "simulated" for one in scored}
    for name in (*_OF_SIDE, *_OF_TASK):
        is_per_task = name in _OF_TASK and not (name == "evidence" and len(is_simulated) > 1)
        values = defaultdict(set)
        for one in scored:
            values[one["task"] if is_per_task else ""].add(_text(one[name]))
        if mixed := next((sorted(found) for found in values.values() if len(found) > 1), None):
            arms = {one["arm"] for one in scored if one["arm"]}
            if len(arms) > 1:
                name, mixed = "arm", sorted(arms)
            raise InputError(
                f"{text} mixes episodes of more than one {name} ({', '.join(mixed[:3])}): "
                f"choose one, as in {text},{name}={mixed[0]}"
            )


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
