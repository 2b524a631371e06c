"""Logs a try's ending, grade and seal, and regrades it by another version of its task."""

from collections.abc import Awaitable, Callable

from scoreledger.errors import InputError
from scoreledger.judge import outcomes
from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext
from scoreledger.judge.logged_submissions import History, LoggedSubmission
from scoreledger.judge.scoring.scorer import Judgement, Scorer
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.end_causes import OUTAGES, Cause
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.fold.tries import Try

_VERDICTS_PER_FLUSH = 100


def stage_ending(
    log: LogWriter, current: Try, t: float, ending: p.Ending, artifact_size: int | None = None
) -> None:
    """`artifact_size` is None unless the artifact stands in for submissions."""
    chain, first = ev.episode_chain(current.spec.id), ending.trace_from
    for ref, count in ending.trace:
        if first == current.trace_entries:  # or else an earlier judge has logged it
            log.stage(chain, ev.Trace(t, str(first), first, count, ref))
        first += count
    details = [log.salted(ending.detail.encode())] if ending.detail else []
    has_artifact = artifact_size is not None and current.takes_artifact
    ended = ev.AgentEnded(
        t=t,
        cause=ending.cause,
        exit_code=ending.exit_code,
        exception_type=ending.exception_type,
        detail_ref=details[0].ref if details else None,
        models=ending.models,
        artifact_ref=ending.artifact.ref if ending.artifact and has_artifact else None,
        artifact_size=artifact_size,
        reward=ending.reward,
        rewards=ending.rewards,
        reward_valid=ending.reward_valid,
        unverified_step=ending.unverified_step,
        error_policy=ending.error_policy,
        failed_call=ending.failed_call,
    )
    log.stage(chain, ended, *details)


async def grade(context: EpisodeContext, runtime: str | None) -> None:
    """Grades a try that has its ending and all its verdicts. `runtime` is its scorer's."""
    await context.load()
    await context.flush()
    fault_injection.reached("ending.logged")
    current, submissions = context.episode.current, context.index.submissions
    spec, counted = current.spec, current.counted
    assert current.ending is not None
    if spec.rules and spec.evidence == "judged":
        notes = (counted and submissions[counted.n].notes) or ev.Notes()
        final, final_runtime = await _final_judgement(
            context, spec, counted, notes, lambda scorer, n: context.score(scorer, submissions[n])
        )
        runtime = final_runtime or runtime
    else:
        final = outcomes.as_reported(current.ending.reward, spec.rules)
    stage_grade_and_seal(context.log, current, final, runtime)
    await context.flush()


def stage_grade_and_seal(
    log: LogWriter,
    current: Try,
    final: Judgement,
    runtime: str | None = None,
    *,
    was_verified: bool = True,
) -> None:
    chain, ending = ev.episode_chain(current.spec.id), current.ending
    assert ending is not None
    if logged := current.grade:  # by an earlier judge, which did not get to the seal
        final = Judgement(logged.reward, logged.valid, logged.error, ev.Notes())
    else:
        notes = log.salted_json(final.notes)
        graded = ev.EpisodeGraded(
            reward=final.score,
            submission=current.counted.n if current.counted else None,
            valid=final.valid,
            error=final.error,
            runtime=runtime,
            notes_ref=notes.ref,
        )
        log.stage(chain, graded, notes)
    cause, category = outcomes.classify(
        ending.cause,
        final,
        current,
        current.spec.rules,
        is_judged=current.spec.evidence == "judged",
        rewards=ending.whole_rewards,
        was_verified=was_verified,
    )
    log.stage(chain, ev.EpisodeSealed(cause, category))


async def _final_judgement(
    context: EpisodeContext,
    task: ev.TaskVersion,
    counted: ev.Scored | None,
    counted_notes: ev.Notes,
    score: Callable[[Scorer, int], Awaitable[Judgement]],
) -> tuple[Judgement, str | None]:
    """The reward that follows from the submission that counts, and the runtime of the task's
    final scorer if that gave it."""
    rules, ending = task.rules, context.episode.current.ending
    assert rules is not None and ending is not None
    if counted is None:
        return outcomes.without_submissions(ending.cause, rules), None
    if rules.final_scorer is None or counted.score is None:
        return Judgement(counted.score, counted.valid, None, counted_notes), None
    # A fresh process and fresh files: nothing that a submission did to the scorer carries over.
    async with context.open_scorer(task, rules.final_scorer) as scorer:
        final = await score(scorer, counted.n)
    fault_injection.reached("final.scored")
    return final, scorer.runtime


async def regrade(context: EpisodeContext, request: p.Regrade) -> None:
    """Runs no agent. If a judge died during this request, it continues from the last verdict."""
    ended, start = context.episode.current, request.regrade
    assert ended.ending is not None
    if ended.spec.evidence == "imported":
        raise InputError("it was imported, so the lab holds nothing to grade again")
    if (ended.spec.evidence == "judged") != bool(start.rules):
        raise InputError("a regrade cannot change whether the judge or a verifier gives the score")
    if any(one.start == start and one.grade for one in ended.regradings):
        return
    is_new = not ended.regradings or ended.regradings[-1].start != start
    # The verifier's failure is what a regrade makes good.
    cause: Cause = "completed" if ended.ending.cause == "verifier" else ended.ending.cause
    runtime = None
    if start.rules:
        with History() as history:
            submissions = await _read_submissions(context, history)
            if is_new:
                await _check_new_scorers(context, start, history, submissions)
                context.stage(start)
            final, runtime = await _score_again(context, start.rules, history, submissions)
    else:
        if is_new:
            context.stage(start)
        # An agent that had no fair chance earns no zero.
        final = outcomes.as_reported(None if cause in OUTAGES else request.reward, None)
    regrading = ended.regradings[-1]
    counted = regrading.counted_under(start.rules)
    notes = context.log.salted_json(final.notes)
    cause, category = outcomes.classify(
        cause, final, regrading, start.rules, is_judged=bool(start.rules), rewards=request.rewards
    )
    graded = ev.RegradeGraded(
        reward=final.score,
        rewards=request.rewards,
        submission=counted.n if counted else None,
        valid=final.valid,
        error=final.error,
        runtime=runtime,
        notes_ref=notes.ref,
        cause=cause,
        category=category,
    )
    context.stage(graded, notes)


async def _read_submissions(context: EpisodeContext, history: History) -> list[LoggedSubmission]:
    """Includes the submissions that a fork inherits."""
    log = context.log
    for source in log.state.submission_sources(context.id):
        chain = ev.episode_chain(source.episode_id)
        await log.read_back(chain, lambda record, _: history.note(record.event()))
    return history.submissions(log.state, context.episode.current)


async def _check_new_scorers(
    context: EpisodeContext, task: ev.Regrade, history: History, submissions: list[LoggedSubmission]
) -> None:
    """Refuses, before anything is logged, a regrade that would only destroy a grade."""
    latest = context.episode.current.latest_grade
    if latest is None or latest.submission is None or latest.reward is None:
        return
    counted = submissions[latest.submission]
    if counted.ref in context.log.state.redacted:
        raise InputError(f"submission {counted.n}, on which it is graded, was redacted")
    content = await history.content(counted, context.blobs.get)
    assert task.rules is not None
    for script in filter(None, (task.rules.scorer, task.rules.final_scorer)):
        async with context.open_scorer(task, script) as scorer:
            found = await scorer.judge(content)
        if found.error:
            said = found.notes.complaint
            raise InputError(f"{script} fails on submission {counted.n} ({said}): fix the scorer")


async def _score_again(
    context: EpisodeContext, rules: Rules, history: History, submissions: list[LoggedSubmission]
) -> tuple[Judgement, str]:
    """Stages the verdicts that the last regrade lacks. Returns its reward, and the runtime."""
    regrading = context.episode.current.regradings[-1]

    async def score(scorer: Scorer, n: int) -> Judgement:
        if submissions[n].ref in context.log.state.redacted:
            return outcomes.REDACTED
        return await scorer.judge(await history.content(submissions[n], context.blobs.get))

    counted_notes = ev.Notes()  # they stay empty if an earlier judge gave the verdict that counts
    async with context.open_scorer(regrading.start, rules.scorer) as scorer:
        for n in range(regrading.verdicts, len(submissions)):
            reward, valid, error, notes = await score(scorer, n)
            payload = context.log.salted_json(notes)
            context.stage(ev.RegradeVerdict(n, reward, valid, error, payload.ref), payload)
            if (counted := regrading.counted_under(rules)) and counted.n == n:
                counted_notes = notes
            if n % _VERDICTS_PER_FLUSH == 0:
                await context.flush()

    counted = regrading.counted_under(rules)
    final, runtime = await _final_judgement(context, regrading.start, counted, counted_notes, score)
    return final, runtime or scorer.runtime
