"""Refuses a plan that breaks a leaderboard's rules, before any of it is paid for."""

import os
from dataclasses import replace

from scoreledger.api.leaderboard.from_log import differs_from, sets_own_prices
from scoreledger.api.leaderboard.rules import Board
from scoreledger.api.plans import as_in_lab
from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.fold.lab import LabState
from scoreledger.projections.leaderboard.checks import check_entry
from scoreledger.projections.leaderboard.entry import Attempt, Entry, Problem, RuleResult
from scoreledger.projections.leaderboard.trial_settings import settings_in
from scoreledger.runner.planning.plan import Plan
from scoreledger.text import counted, listed


async def check_plan(
    plan: Plan, rules: str | os.PathLike[str], lab: LabFolder, *, is_about_to_run: bool
) -> None:
    """Raises InputError, with a note for each rule that fails.

    A plan that `is_about_to_run` must be registered by now, if the rules ask for that.
    """
    board, attempts = Board.read(rules), []
    state, salted = await as_in_lab(lab, plan)
    specs = [episode.spec for episode in salted]
    for episode, spec in zip(plan.episodes, specs, strict=True):
        own = episode.task
        assert own and episode.agent
        if task := board.rules.task_for(spec.task, [own.open_digest]):
            config = episode.agent.record.config
            attempt = Attempt(
                id="",  # a plan's ids are not final, and tell its author nothing
                spec=spec,
                task=task,
                files_problem=differs_from(
                    task, [own.open_digest], has_hidden_files=own.needs_salt
                ),
                settings=list(settings_in((spec.settings or {}) | {"agent": config})),
                avoids_gateway=config.get("gateway") is False,
                has_own_prices=sets_own_prices(config),
            )
            attempts.append(attempt)
    earlier = _earlier_attempts(state, attempts)
    unfinished = [
        Problem("fail", "the lab has another attempt that is unfinished: resume it", one.id)
        for one in earlier
        if state.episodes[one.id].status != "finished"
    ]
    entry = Entry(attempts=attempts + earlier, left_out=unfinished, retry=plan.header.retry)
    found = check_entry(entry, board.rules)
    if any(one.spec.evidence == "simulated" for one in attempts):
        found.append(RuleResult("scores", "fail", "--fake makes up its scores", []))
    if board.rules.evidence.replayed and any(one.spec.executor != "harbor" for one in attempts):
        found.append(RuleResult("replay", "fail", "with no sandbox it cannot be replayed", []))
    needs_registration = is_about_to_run and board.rules.registration.required
    if needs_registration and not _is_registered(state, plan, specs):
        fix = "run `scoreledger register` first, with the same file and options"
        found.append(RuleResult("registration", "fail", fix, []))
    if failed := [one for one in found if one.result == "fail"]:
        names = listed([one.rule for one in failed], len(failed))
        error = InputError(f"this plan would fail {board.path} on {names}, so nothing was run")
        for one in failed:
            error.add_note(f"{one.rule}: {one.detail}")
        if earlier:
            count = counted(len(earlier), "earlier attempt")
            error.add_note(f"the lab has {count} by this agent, which a new --lab would not")
        raise error


def _earlier_attempts(state: LabState, planned: list[Attempt]) -> list[Attempt]:
    """The lab's attempts that this plan's bundle would also include."""
    ids = {one.spec.id for one in planned}
    alike = {one.spec.conditions(): one for one in planned}
    return [
        replace(like, id=id_, spec=spec)
        for id_, spec in state.specs.items()
        if id_ not in ids and (like := alike.get(spec.conditions()))
    ]


def _is_registered(state: LabState, plan: Plan, specs: list[EpisodeSpec]) -> bool:
    return any(
        sweep.is_registered
        and (sweep.plan.name, sweep.plan.retry) == (plan.header.name, plan.header.retry)
        and sweep.specs.keys() == {spec.id for spec in specs}
        for sweep in state.sweeps.values()
    )
