"""Grades a finished episode again, by another version of its task. No agent runs."""

import msgspec

from scoreledger.judge import outcomes
from scoreledger.judge import protocol as p
from scoreledger.judge.case import Case
from scoreledger.judge.history import History, Sent
from scoreledger.judge.scorer import Judgement, Scorer
from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import OUTAGES
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.fold.regrades import Regrading
from scoreledger.ledger.spec import Rules
from scoreledger.ledger.store.reading import read_chain

_VERDICTS_PER_FLUSH = 100


async def regrade(case: Case, request: p.Regrade) -> None:
    """A request that a judge's death cut short goes on from its last verdict."""
    ended, start = case.episode.current, request.regrade
    assert ended.ending is not None
    if (ended.spec.evidence == "judged") != bool(start.rules):
        raise InputError("a regrade cannot change whether the judge or a verifier gives the score")
    if not any(one.start == start and one.grade for one in ended.regradings):
        if not ended.regradings or ended.regradings[-1].start != start:
            if start.rules:
                await _try_out(case, start, start.rules)
            case.stage(start)
        regrading, cause = ended.regradings[-1], ended.ending.cause
        runtime = None
        if start.rules:
            final, runtime = await _judge_again(case, regrading, start.rules)
        else:
            # An agent that had no fair chance earns no zero.
            final = outcomes.as_reported(None if cause in OUTAGES else request.reward, None)
        counted = regrading.counted_under(start.rules)
        notes = case.log.salted(msgspec.json.encode(final.notes))
        cause, category = outcomes.classify(
            cause, final, regrading, start.rules, is_judged=bool(start.rules)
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


async def _try_out(case: Case, task: ev.Regrade, rules: Rules) -> None:
    """Refuses, before anything is logged, a regrade that would only destroy a grade."""
    ended = case.episode.current
    grade = ended.regraded.grade if ended.regraded else ended.grade
    if grade is None or grade.submission is None or grade.reward is None:
        return
    with History() as history:
        counted = (await _read_submissions(case, history))[grade.submission]
        if counted.ref in case.log.state.redacted:
            raise InputError(f"submission {counted.n}, on which it is graded, was redacted")
        content = await history.content(counted, case.blobs.get)
    for script in filter(None, (rules.scorer, rules.final_scorer)):
        async with case.scorer(task, script) as scorer:
            found = await scorer.judge(content)
        if found.error:
            said = (found.notes.detail or found.notes.reason).strip().rpartition("\n")[2]
            raise InputError(f"{script} fails on submission {counted.n} ({said}): mend that")


async def _judge_again(case: Case, regrading: Regrading, rules: Rules) -> tuple[Judgement, str]:
    ended, task = case.episode.current, regrading.start
    assert ended.ending is not None
    with History() as history:
        sent = await _read_submissions(case, history)

        async def judge(scorer: Scorer, submission: Sent) -> Judgement:
            if submission.ref in case.log.state.redacted:
                return outcomes.REDACTED
            return await scorer.judge(await history.content(submission, case.blobs.get))

        may_count: dict[int, Judgement] = {}
        async with case.scorer(task, rules.scorer) as scorer:
            for submission in sent[regrading.verdicts :]:
                score, valid, error, notes = found = await judge(scorer, submission)
                payload = case.log.salted(msgspec.json.encode(notes))
                case.stage(
                    ev.RegradeVerdict(submission.n, score, valid, error, payload.ref), payload
                )
                if (counted := regrading.counted_under(rules)) and counted.n == submission.n:
                    may_count = {counted.n: found}
                if submission.n % _VERDICTS_PER_FLUSH == 0:
                    await case.flush()

        if (counted := regrading.counted_under(rules)) is None:
            return outcomes.without_submissions(ended.ending.cause), scorer.runtime
        if rules.final_scorer is None or counted.score is None:
            notes = may_count[counted.n].notes if counted.n in may_count else ev.Notes()
            return Judgement(counted.score, counted.valid, None, notes), scorer.runtime
        async with case.scorer(task, rules.final_scorer) as scorer:
            return await judge(scorer, sent[counted.n]), scorer.runtime


async def _read_submissions(case: Case, history: History) -> list[Sent]:
    log, episode_id = case.log, case.id
    while True:
        await log.flush(chain := ev.episode_chain(episode_id))
        await read_chain(
            log.link, log.keys, log.ledger, chain, lambda record, _: history.note(record.event())
        )
        if (fork := log.state.specs[episode_id].fork) is None:
            return history.submissions(log.state, case.episode.current)
        episode_id = fork.episode
