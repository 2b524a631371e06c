"""Grades a finished episode again, by another version of its task. No agent runs."""

import msgspec

from scoreledger.judge import outcomes
from scoreledger.judge import protocol as p
from scoreledger.judge.case import Case
from scoreledger.judge.history import History, Sent
from scoreledger.judge.scorer import Judgement, Scorer
from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import OUTAGES, Cause
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.spec import Rules
from scoreledger.ledger.store.reading import read_chain
from scoreledger.ledger.verifier import ChainVerifier

_VERDICTS_PER_FLUSH = 100


async def regrade(case: Case, request: p.Regrade) -> None:
    """A request that a judge's death cut short goes on from its last verdict."""
    ended, start = case.episode.current, request.regrade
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
            sent = await _read_submissions(case, history)
            if is_new:
                await _try_out(case, start, start.rules, history, sent)
                case.stage(start)
            final, runtime = await _judge_again(case, start.rules, history, sent)
    else:
        if is_new:
            case.stage(start)
        # An agent that had no fair chance earns no zero.
        final = outcomes.as_reported(None if cause in OUTAGES else request.reward, None)
    regrading = ended.regradings[-1]
    counted = regrading.counted_under(start.rules)
    notes = case.log.salted(msgspec.json.encode(final.notes))
    cause, category = outcomes.classify(
        cause, final, regrading, start.rules, is_judged=bool(start.rules), rewards=request.rewards
    )
    grade = ev.RegradeGraded(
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
    case.stage(grade, notes)


async def _try_out(
    case: Case, task: ev.Regrade, rules: Rules, history: History, sent: list[Sent]
) -> None:
    """Refuses, before anything is logged, a regrade that would only destroy a grade."""
    grade = case.episode.current.latest_grade
    if grade is None or grade.submission is None or grade.reward is None:
        return
    counted = sent[grade.submission]
    if counted.ref in case.log.state.redacted:
        raise InputError(f"submission {counted.n}, on which it is graded, was redacted")
    content = await history.content(counted, case.blobs.get)
    for script in filter(None, (rules.scorer, rules.final_scorer)):
        async with case.scorer(task, script) as scorer:
            found = await scorer.judge(content)
        if found.error:
            said = found.notes.complaint
            raise InputError(f"{script} fails on submission {counted.n} ({said}): mend that")


async def _judge_again(
    case: Case, rules: Rules, history: History, sent: list[Sent]
) -> tuple[Judgement, str]:
    ended = case.episode.current
    regrading = ended.regradings[-1]
    assert ended.ending is not None

    async def judge(scorer: Scorer, submission: Sent) -> Judgement:
        if submission.ref in case.log.state.redacted:
            return outcomes.REDACTED
        return await scorer.judge(await history.content(submission, case.blobs.get))

    counted_notes = ev.Notes()  # they stay empty if an earlier judge gave the verdict that counts
    async with case.scorer(regrading.start, rules.scorer) as scorer:
        for submission in sent[regrading.verdicts :]:
            score, valid, error, notes = await judge(scorer, submission)
            payload = case.log.salted(msgspec.json.encode(notes))
            case.stage(ev.RegradeVerdict(submission.n, score, valid, error, payload.ref), payload)
            if (counted := regrading.counted_under(rules)) and counted.n == submission.n:
                counted_notes = notes
            if submission.n % _VERDICTS_PER_FLUSH == 0:
                await case.flush()

    if (counted := regrading.counted_under(rules)) is None:
        return outcomes.without_submissions(ended.ending.cause, rules), scorer.runtime
    if rules.final_scorer is None or counted.score is None:
        return Judgement(counted.score, counted.valid, None, counted_notes), scorer.runtime
    async with case.scorer(regrading.start, rules.final_scorer) as scorer:
        return await judge(scorer, sent[counted.n]), scorer.runtime


async def _read_submissions(case: Case, history: History) -> list[Sent]:
    log, episode_id = case.log, case.id
    while True:
        await log.flush(chain := ev.episode_chain(episode_id))
        verifier = ChainVerifier(log.keys, log.ledger, every_signature=False)
        await read_chain(log.link, verifier, chain, lambda record, _: history.note(record.event()))
        if (fork := log.state.specs[episode_id].fork) is None:
            return history.submissions(log.state, case.episode.current)
        episode_id = fork.episode
