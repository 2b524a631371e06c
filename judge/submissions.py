"""A submission's way through the judge: admit, score while logging, log, reply."""

import asyncio
import time
from contextlib import AsyncExitStack

from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext, IndexedSubmission
from scoreledger.judge.rpc_server import BackgroundTasks
from scoreledger.judge.scoring.scorer import Scorer
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.fold.tries import Refusal

_QUICK_SEC = 0.01  # the longest that a submission waits to share its verdict's fsync


class SubmissionHandler:
    """Of one episode. It keeps the episode's scorer warm between submissions."""

    def __init__(self, context: EpisodeContext, background: BackgroundTasks) -> None:
        self._context = context
        self._background = background
        self._episode = context.episode
        self._scorer: Scorer | None = None
        self._scorer_exit = AsyncExitStack()
        self._scorer_lock = asyncio.Lock()
        self._scorer_was_quick = False

    async def submit(self, request: p.Submit) -> p.Scored | p.Refused | p.Stale:
        """A repeated request takes the same steps, and skips those that are done already."""
        context = self._context

        # 1. Admit it, if its epoch is the open one and the budget allows.
        submission = await self._admit(request)
        if not isinstance(submission, IndexedSubmission):
            await context.flush()  # the reason may be an event that is only staged
            return submission

        # 2. Start to log it. After a quick verdict, give the next a moment to join the message.
        start_logging = asyncio.get_running_loop().call_later(
            _QUICK_SEC if self._scorer_was_quick else 0,
            lambda: self._background.spawn(context.flush(submission.chain_index)),
        )

        # 3. Score it meanwhile, after all earlier ones.
        try:
            verdict = await self._score_through(submission)
        except Exception:
            await context.flush()  # it stays owed a verdict
            raise
        finally:
            start_logging.cancel()

        # 4. Wait until both events are on disk. The scorer is free for the next meanwhile.
        await context.flush()
        fault_injection.reached("verdict.logged")

        # 5. Reply.
        return verdict

    async def score_unscored(self) -> None:
        """Steps 2 to 4, for submissions on which no runner may be waiting: those that an earlier
        judge admitted, and the artifact of an agent that submitted nothing."""
        context, current = self._context, self._episode.current
        if not (current.unscored or current.owes_artifact):
            return
        await context.load()
        if (ending := current.ending) and ending.artifact_ref and current.owes_artifact:
            size = ending.artifact_size or 0
            context.stage(ev.Submission(current.t, 0, "artifact", size, ending.artifact_ref))
        for submission in [context.index.submissions[n] for n in current.unscored]:
            await context.flush(submission.chain_index)
            await self._score_through(submission)
            await context.flush()

    async def _admit(self, request: p.Submit) -> IndexedSubmission | p.Refused | p.Stale:
        context = self._context
        if stale := await context.check_in(request.fence):
            return stale
        fault_injection.reached("submission.received")

        if isinstance(request.content, p.Stored):
            ref, size, inline = request.content.ref, 0, []
            if not self._refusal():  # or else the runner may not have stored it
                size = len(await context.blobs.get(ref))
            if stale := context.staleness(request.fence):
                return stale
        else:
            blob = context.log.salted(request.content)
            ref, size, inline = blob.ref, len(request.content), [blob]

        # Nothing is awaited from here on, so no other request comes between check and event.
        current, t = self._episode.current, context.clock.t
        if request.request not in context.index.by_request:
            if why := self._refusal():
                return p.Refused(why, current.submissions, current.wait_before_submitting(t))
            event = ev.Submission(t, current.submissions, request.request, size, ref)
            context.stage(event, *inline)
        submission = context.index.by_request[request.request]
        if submission.content_ref != ref:
            return p.Refused("key_reused", current.submissions)
        return submission

    def _refusal(self) -> Refusal | None:
        """The fold decides by the budget and the task's rules, and an audit checks by the same."""
        if why := self._episode.current.refusal(self._context.clock.t):
            return why
        if not self._episode.agent_is_running:
            return "ended"
        return None if self._is_judged else "no_feedback"

    async def _score_through(self, submission: IndexedSubmission) -> p.Scored:
        """Whoever has the scorer takes the oldest submission, so verdicts are staged in order."""
        while submission.verdict is None:
            async with self._scorer_lock:
                if submission.verdict is None:
                    await self._score_oldest()
        return submission.verdict

    async def _score_oldest(self) -> None:
        context, scorer = self._context, await self._warm_scorer()
        oldest = context.index.submissions[next(iter(self._episode.current.unscored))]
        if fault_injection.is_awaited("submission.logged"):
            await context.flush(oldest.chain_index)
            fault_injection.reached("submission.logged")
        began = time.monotonic()
        try:
            score, valid, error, notes = await context.score(scorer, oldest)
        except BaseException:  # its answer may still come, and pass for the next submission's
            await self._close_scorer()
            raise
        self._scorer_was_quick = time.monotonic() - began < _QUICK_SEC
        fault_injection.reached("submission.scored")
        payload = context.log.salted_json(notes)
        context.stage(ev.Verdict(oldest.n, score, valid, error, payload.ref), payload)

    # The scorer's process

    @property
    def has_scorer(self) -> bool:
        return self._scorer is not None

    async def start_scorer(self) -> str | None:
        """Ahead of the first submission. Gives the reason, if its sandbox failed to start."""
        if self._is_judged and self._scorer is None:
            async with self._scorer_lock:
                await self._warm_scorer()
        return self._scorer.obstacle if self._scorer else None

    async def stop_scorer(self) -> str | None:
        """Gives the Python and the packages that it ran on."""
        async with self._scorer_lock:
            runtime = self._scorer.runtime if self._scorer else None
            await self._close_scorer()
        return runtime or None

    @property
    def _is_judged(self) -> bool:
        spec = self._episode.current.spec
        return spec.evidence == "judged" and spec.rules is not None

    async def _warm_scorer(self) -> Scorer:
        if self._scorer is None:
            spec = self._episode.current.spec
            assert spec.rules is not None
            opening = self._context.open_scorer(spec, spec.rules.scorer)
            self._scorer = await self._scorer_exit.enter_async_context(opening)
        return self._scorer

    async def _close_scorer(self) -> None:
        self._scorer = None
        await self._scorer_exit.aclose()
