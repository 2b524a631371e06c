"""Reads the entry in a lab or a bundle, which has been verified."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from scoreledger.api.leaderboard.rules import Board
from scoreledger.errors import RedactedError
from scoreledger.foreign_json import part
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.contents import other_attempts, planned_specs
from scoreledger.ledger.end_causes import OUTAGES
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import episodes_of_sweeps, find_sweeps
from scoreledger.ledger.fold.sweep_membership import PLUGIN_EXECUTOR, sweep_groups
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.task_from_trees import TaskFiles, open_digest, task_digest
from scoreledger.projections.database import Database
from scoreledger.projections.leaderboard.entry import (
    Attempt,
    EarlierTry,
    Entry,
    Flag,
    Problem,
    Result,
)
from scoreledger.projections.leaderboard.rules_file import PinnedTask
from scoreledger.projections.leaderboard.trial_settings import settings_in
from scoreledger.projections.tables.loader import load
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.gateway.prices import has_price
from scoreledger.text import counted

_IMPORTED = "an import keeps only some of a trial's settings: check the job's own folder"
_NEGLIGIBLE_SHARE = 0.01  # of an agent's time
_RESULTS = """
    WITH calls AS (
        SELECT
            episode_id,
            list(DISTINCT model_requested) FILTER (status < 300)
                || list(DISTINCT model_answered) FILTER (status < 300) AS called_models,
            -- An agent can have a call refused whenever it likes, as by asking for a wrong model.
            list([try_number, n]) FILTER (status IN (401, 402, 408, 429) OR status >= 500
                OR (fault IS NOT NULL AND coalesce(status < 300, true))) AS outages
        FROM model_calls
        GROUP BY episode_id
    )
    SELECT
        episode_id, status, reward, is_valid, lacks_primary, used_sec,
        usage_evidence, used_n_total_tokens, reported_n_total_tokens, served_models,
        spent_tokens, spent_usd, setup ->> 'network' AS network,
        episode_id IN (SELECT episode_id FROM agent_events) OR model_calls > 0 AS has_transcript,
        called_models, outages, has_whole_transcript, flags
    FROM episodes
    JOIN (SELECT episode_id, lacks_primary FROM log.outcomes) USING (episode_id)
    JOIN (SELECT episode_id, is_valid AND NOT disqualified AS is_valid FROM log.grades)
        USING (episode_id)
    LEFT JOIN calls USING (episode_id)
    LEFT JOIN (SELECT episode_id, has_whole_transcript FROM log.review_status) USING (episode_id)
    LEFT JOIN (
        SELECT episode_id, list((flag_id, kind, step, status = 'dismissed') ORDER BY step) AS flags
        FROM flags GROUP BY episode_id
    ) USING (episode_id)
    LEFT JOIN log.episode_usage USING (episode_id)
"""


async def entry_in_log(source: Source, log: Replay, board: Board, sweep: str | None) -> Entry:
    """Reads the whole log, or one sweep with all other attempts at what it ran."""
    state, planned = log.state, planned_specs(log.state)
    chosen: Collection[str] = planned
    if sweep is not None:
        of_sweep = episodes_of_sweeps(state, find_sweeps(state, sweep))
        chosen = of_sweep | {*other_attempts(state, of_sweep)}
    results, _ = await read_results(source, board.rules.scoring.reward)
    superseded, tasks = _superseded_episodes(state), _PinnedTasks(log, board)
    agents: dict[str, dict[str, Any] | None] = {}
    attempts, replaced = [], []
    for id_, spec in state.specs.items():
        # A fork shares its past with its source, so it is no attempt of its own.
        if id_ not in chosen or spec.fork or (found := await tasks.find(spec)) is None:
            continue
        task, problem = found
        is_imported = spec.evidence == "imported"
        if id_ in superseded and (is_imported or (problem and problem.result == "fail")):
            replaced += [id_] if is_imported else []
            continue
        if spec.agent_ref not in agents:
            agents[spec.agent_ref] = await _agent_config(log, spec)
        agent = agents[spec.agent_ref]
        why_unknown = "its agent's settings are redacted or damaged" if agent is None else None
        attempts.append(
            Attempt(
                id=id_,
                spec=spec,
                task=task,
                files_problem=problem and problem._replace(episode=id_),
                settings=list(settings_in((spec.settings or {}) | {"agent": agent or {}})),
                why_settings_unknown=_IMPORTED if is_imported else why_unknown,
                has_own_prices=sets_own_prices(agent or {}),
                result=results[id_],
            )
        )
    held = {one.id for one in attempts}
    absent = [id_ for id_ in other_attempts(state, held) if id_ not in state.episodes]
    return Entry(
        attempts=attempts,
        keys=list(map(str, log.keys)),
        sweeps={
            (str(log.keys[0]), sweep_id)
            for id_ in held
            for sweep_id in state.episodes[id_].sweep_ids
        },
        other_episodes=len(planned) + state.withheld - len(held) - len(absent),
        unseen_episodes=state.withheld,
        left_out=[
            *(Problem("fail", "the bundle lacks attempts of its lab", id_) for id_ in absent),
            *trials_without_folder(state, held),
        ],
        unseen_retries=[
            *(Problem("fail", "another trial has taken its place", id_) for id_ in replaced),
            *(
                Problem("unknown", "an import does not show Harbor's retries", one.id)
                for one in attempts
                if one.spec.evidence == "imported"
            ),
        ],
    )


async def read_results(source: Source, reward: str | None) -> tuple[dict[str, Result], LabState]:
    """Returns each episode's result, without the lab's own rules, which decide what counts."""
    async with load(source) as loaded:
        database = Database(loaded, reward=reward)
        rows, state = database.rows(_RESULTS).records(), database.state
    results = {row["episode_id"]: _result(row, state.episodes[row["episode_id"]]) for row in rows}
    return results, state


def _superseded_episodes(state: LabState) -> set[str]:
    groups = sweep_groups(state)
    current = {id_ for group in groups for id_ in group.current_episodes(state)}
    return {id_ for group in groups for id_ in group.superseded} - current


def trials_without_folder(state: LabState, episodes: Collection[str]) -> list[Problem]:
    """Looks in the imported jobs to which these episodes belong."""
    return [
        Problem("fail", f"the job {group.name} lacks {counted(lacking, 'trial')} that it planned")
        for group in sweep_groups(state)
        if (lacking := group.never_begun(state))
        and any(id_ in episodes for id_ in group.current_episodes(state))
    ]


def _result(row: dict[str, Any], episode: Episode) -> Result:
    is_observed = row["usage_evidence"] == "observed"
    has_more = (row["reported_n_total_tokens"] or 0) > (row["used_n_total_tokens"] or 0)
    # The rule `retries` judges those after an outage.
    causes = (seal.cause for n in episode.retried_by_request if (seal := episode.tries[n].seal))
    corrections = {
        "excluded": episode.is_excluded,
        "regraded": any(one.regraded for one in episode.tries),
        "chosen to retry": any(cause not in OUTAGES for cause in causes),
    }
    return Result(
        is_finished=row["status"] == "finished",
        first_token=episode.tries[0].start.token_hash if episode.tries else None,
        reward=row["reward"],
        is_earned=bool(row["is_valid"]),
        lacks_primary=row["lacks_primary"],
        used_sec=row["used_sec"] or 0.0,
        tokens=row["spent_tokens"],
        cost_usd=row["spent_usd"],
        usage_is_observed=is_observed,
        has_other_calls=is_observed and has_more,
        models=sorted({*(row["served_models"] or ()), *(row["called_models"] or ())} - {None}),
        network=row["network"],
        has_transcript=bool(row["has_transcript"]),
        is_reviewed=bool(row["has_whole_transcript"]),
        is_disqualified=episode.is_disqualified,
        flags=[Flag(*one) for one in row["flags"] or ()],
        corrections=[what for what, holds in corrections.items() if holds],
        earlier_tries=list(_earlier_tries(episode, row["outages"] or [])),
        restarts=sum(one.resumes for one in episode.tries if one.spec.executor == PLUGIN_EXECUTOR),
    )


def _earlier_tries(episode: Episode, outages: list[list[int]]) -> Iterator[EarlierTry]:
    """An agent can claim an outage whenever its work goes badly, to get a fresh start."""
    unexplained_sec = 0.0
    for ended in episode.tries[:-1]:
        assert ended.seal and ended.ending
        saw_outage = [ended.start.try_number, ended.ending.failed_call] in outages
        unexplained_sec += 0.0 if saw_outage else ended.t
        took_time = unexplained_sec > _NEGLIGIBLE_SHARE * ended.spec.limits.time_sec
        has_worked = bool(ended.submissions or ended.usage.n_total_tokens or took_time)
        yield EarlierTry(ended.seal.cause, saw_outage or not has_worked)


def sets_own_prices(agent: dict[str, Any]) -> bool:
    return has_price(part(agent, "model_info")) or has_price(part(agent, "kwargs", "model_info"))


async def _agent_config(log: Replay, spec: EpisodeSpec) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(await log.blobs.get(spec.agent_ref), type=AgentRecord).config
    except (RedactedError, msgspec.DecodeError):
        return None


class _PinnedTasks:
    """Finds the board's task that an episode ran, and says whether its files are the board's."""

    def __init__(self, log: Replay, board: Board) -> None:
        self._log = log
        self._board = board
        self._found: dict[tuple[str | None, ...], tuple[PinnedTask, Problem | None] | None] = {}

    async def find(self, spec: EpisodeSpec) -> tuple[PinnedTask, Problem | None] | None:
        key = (spec.task, spec.task_digest, spec.evidence, spec.hidden_tree)
        if key not in self._found:
            self._found[key] = await self._find(spec)
        return self._found[key]

    async def _find(self, spec: EpisodeSpec) -> tuple[PinnedTask, Problem | None] | None:
        log, digest = self._log, spec.task_digest
        try:
            if spec.hidden_tree:
                digest = await open_digest(spec, log.blobs, log.hidden)
            if (task := self._board.rules.task_for(spec.task, [digest])) is None:
                return None
            problem = differs_from(task, [digest], has_hidden_files=spec.hidden_tree is not None)
            if task.has_hidden_files and not problem:
                problem = await self._compare_hidden_files(spec, task)
        except RedactedError:
            if (task := self._board.rules.task_for(spec.task, [])) is None:
                return None
            problem = Problem("unknown", f"a file of {task.name} is redacted")
        return task, problem

    async def _compare_hidden_files(self, spec: EpisodeSpec, task: PinnedTask) -> Problem | None:
        log, whose = self._log, f"the hidden files of {task.name}"
        if await log.withholds(spec.hidden_tree):
            return Problem("unknown", f"{whose} are withheld: export it with --reveal")
        if (own := self._board.own_tasks.get(task.digest)) is None:
            return Problem("unknown", f"{whose} need your own copy of it: name that in tasks_from")
        files = await TaskFiles.of(spec, log.blobs, log.hidden)
        if task_digest(await files.hashes()) != own.digest:
            return Problem("fail", f"{whose} are not those of your copy")
        return None


def differs_from(
    task: PinnedTask, digests: Collection[str], *, has_hidden_files: bool
) -> Problem | None:
    is_pinned = not {task.digest, *task.harbor_digests}.isdisjoint(digests)
    if is_pinned and has_hidden_files == task.has_hidden_files:
        return None
    return Problem("fail", f"{task.name} was edited, or is of another version")
