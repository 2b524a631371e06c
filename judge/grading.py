"""Grades a try that has ended, and grades it again by another version of its task."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from scoreledger.errors import InputError
from scoreledger.judge import outcomes
from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext, IndexedSubmission
from scoreledger.judge.history import History, LoggedSubmission
from scoreledger.judge.scoring.scorer import Judgement, Scorer
from scoreledger.ledger import commit_points
from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import OUTAGES, Cause
from scoreledger.ledger.spec import Rules
from scoreledger.ledger.store.log import read_chain
from scoreledger.ledger.verifier import ChainVerifier
from scoreledger.system.docker_engine import EngineError


class Grader:
    """It needs no runner: whatever the log shows to be owed, it does."""

    def __init__(self, case: EpisodeContext) -> None:
        self._case = case
        self._runtime: str | None = None
        self._news = asyncio.Event()
        self._verdicts: dict[int, asyncio.Event] = {}
        self._sealed = asyncio.Event()
        self._warming: list[asyncio.Future[str | None]] = []
        self._warm: Scorer | None = None
        self._failure: Exception | None = None

    @property
    def has_work(self) -> bool:
        episode = self._case.episode
        if not episode.tries or episode.is_sealed:
            return False
        current = episode.current
        may_submit = episode.epoch_is_open and current.spec.evidence == "judged"
        return bool(may_submit or current.unscored or current.ending)

    def wake(self) -> None:
        self._news.set()

    async def obstacle_to_scorer(self) -> str | None:
        """Waits until it has started, or has failed to."""
        if self._warm:
            return self._warm.obstacle
        self._warming.append(asyncio.get_running_loop().create_future())
        return await self._warming[-1]

    async def verdict_given(self, entry: IndexedSubmission) -> None:
        if entry.verdict is None:
            await self._verdicts.setdefault(entry.n, asyncio.Event()).wait()
        if entry.verdict is None and self._failure:
            raise self._failure

    async def sealed(self) -> None:
        current = self._case.episode.current
        while current.seal is None:
            self._sealed.clear()
            await self._sealed.wait()
            if current.seal is None and self._failure:
                raise self._failure

    async def work(self) -> None:
        """Whoever waits for it hears of its failure. It can be started again."""
        try:
            await self._grade()
        except Exception as error:
            self._failure = error
            for waiting in (self._sealed, *self._verdicts.values()):
                waiting.set()
            self._verdicts.clear()
            if not isinstance(error, EngineError):  # episodes that need no engine go on
                raise
        finally:
            self._end_warming(None)  # a failure is heard of with the first submission

    async def _grade(self) -> None:
        await self._case.load()
        while self.has_work:
            current = self._case.episode.current
            if current.spec.rules and current.spec.evidence == "judged":
                async with self._scorer(current.spec.rules.scorer) as scorer:
                    self._end_warming(scorer.obstacle)
                    self._warm = scorer
                    try:
                        await self._give_verdicts(scorer)
                    finally:
                        self._warm = None
            if current.ending and not (current.unscored or current.owes_artifact):
                self._seal(await self._final_judgement())
                await self._case.flush()

    def _end_warming(self, obstacle: str | None) -> None:
        while self._warming:
            if not (waiting := self._warming.pop()).done():
                waiting.set_result(obstacle)

    def _seal(self, final: Judgement) -> None:
        current = self._case.episode.current
        spec, ending, counted = current.spec, current.ending, current.counted
        assert ending is not None
        notes = self._case.log.salted(msgspec.json.encode(final.notes))
        is_judged = spec.evidence == "judged"
        grade = ev.EpisodeGraded(
            reward=final.score,
            submission=counted.n if counted else None,
            valid=final.valid,
            error=final.error,
            runtime=self._runtime if is_judged else None,
            notes_ref=notes.ref,
        )
        cause, category = outcomes.classify(
            ending.cause,
            final,
            current,
            spec.rules,
            is_judged=is_judged,
            rewards=ending.whole_rewards,
        )
        self._case.stage(grade, notes)
        self._case.stage(ev.EpisodeSealed(cause, category))
        self._sealed.set()

    async def _give_verdicts(self, scorer: Scorer) -> None:
        episode = self._case.episode
        current = episode.current
        while True:
            self._submit_artifact()
            if not current.unscored:
                if current.ending or not episode.epoch_is_open:
                    return
                self._news.clear()
                await self._news.wait()
                continue
            entry = self._case.transcript.entries[next(iter(current.unscored))]
            await self._case.flush(entry.index)
            commit_points.reached("submission.logged")
            score, valid, error, notes = await self._judge(scorer, entry)
            commit_points.reached("submission.scored")
            payload = self._case.log.salted(msgspec.json.encode(notes))
            self._case.stage(ev.Verdict(entry.n, score, valid, error, payload.ref), payload)
            if waiting := self._verdicts.pop(entry.n, None):
                waiting.set()
            else:
                await self._case.flush()

    def _submit_artifact(self) -> None:
        current = self._case.episode.current
        if (ending := current.ending) and ending.artifact_ref and current.owes_artifact:
            size = ending.artifact_size or 0
            self._case.stage(ev.Submission(current.t, 0, "artifact", size, ending.artifact_ref))

    async def _final_judgement(self) -> Judgement:
        await self._case.flush()
        commit_points.reached("ending.logged")
        current = self._case.episode.current
        rules, counted = current.spec.rules, current.counted
        assert current.ending is not None
        if rules is None or current.spec.evidence != "judged":
            return outcomes.as_reported(current.ending.reward, rules)
        if counted is None:
            return outcomes.without_submissions(current.ending.cause, rules)
        entry = self._case.transcript.entries[counted.n]
        if rules.final_scorer is None or counted.score is None:
            return Judgement(counted.score, counted.valid, None, entry.notes or ev.Notes())
        # A fresh process and fresh files: nothing that a submission did to the scorer carries over.
        async with self._scorer(rules.final_scorer) as scorer:
            final = await self._judge(scorer, entry)
        commit_points.reached("final.scored")
        return final

    async def _judge(self, scorer: Scorer, entry: IndexedSubmission) -> Judgement:
        case, ref = self._case, entry.content_ref
        if entry.content is not None:
            return await scorer.judge(entry.content)
        if ref in case.log.state.redacted and not await case.blobs.has(ref):
            return outcomes.REDACTED
        return await scorer.judge(await case.blobs.get(ref))

    @asynccontextmanager
    async def _scorer(self, script: str) -> AsyncIterator[Scorer]:
        async with self._case.scorer(self._case.episode.current.spec, script) as scorer:
            yield scorer
            self._runtime = scorer.runtime or None


_VERDICTS_PER_FLUSH = 100


async def regrade(case: EpisodeContext, request: p.Regrade) -> None:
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
    case: EpisodeContext,
    task: ev.Regrade,
    rules: Rules,
    history: History,
    sent: list[LoggedSubmission],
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
    case: EpisodeContext, rules: Rules, history: History, sent: list[LoggedSubmission]
) -> tuple[Judgement, str]:
    ended = case.episode.current
    regrading = ended.regradings[-1]
    assert ended.ending is not None

    async def judge(scorer: Scorer, submission: LoggedSubmission) -> Judgement:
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


async def _read_submissions(case: EpisodeContext, history: History) -> list[LoggedSubmission]:
    log, episode_id = case.log, case.id
    while True:
        await log.flush(chain := ev.episode_chain(episode_id))
        verifier = ChainVerifier(log.keys, log.ledger, every_signature=False)
        await read_chain(log.link, verifier, chain, lambda record, _: history.note(record.event()))
        if (fork := log.state.specs[episode_id].fork) is None:
            return history.submissions(log.state, case.episode.current)
        episode_id = fork.episode
