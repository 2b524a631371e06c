"""Decides which runner has an episode, and logs what that runner reports until the try is sealed.

Its submissions are handled in `submissions.py`, and its model calls in `model_calls.py`.
"""

import asyncio
from collections.abc import Callable

import msgspec

from scoreledger.errors import InputError
from scoreledger.judge import corrections, final_grading, model_calls
from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext, TryIndex
from scoreledger.judge.resume_origin import check_resumable, starting_state
from scoreledger.judge.rpc_server import BackgroundTasks
from scoreledger.judge.submissions import SubmissionHandler
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.fold.tries import Try

_CLOCK_EVERY_SEC = 4.0
_TAKEOVER_AFTER_SEC = 4.0  # of silence, when another runner asks for the episode
_SHARED_TAKEOVER_AFTER_SEC = 15.0  # the same across a network, where a runner may be reconnecting
_ABANDONED_AFTER_SEC = 30.0  # of silence, when none does
_LOOK_AT_LOCK_AFTER_SEC = 2 * p.HEARTBEAT_SEC

_PAGE_CHARS = 100_000  # keeps a page of verdicts within one message
_CHARS_PER_VERDICT = 100
_REFS_PER_PAGE = 1000
_RECORDING_PAGE_BYTES = 500_000

# Each is reached when the request's events are on disk and its reply is not yet sent.
_COMMIT_POINTS: dict[type, fault_injection.CommitPoint | fault_injection.CallPoint] = {
    p.LogCall: "call.logged",
    p.LogReply: "reply.logged",
    p.ReportUsage: "usage.logged",
    p.LogSnapshot: "snapshot.logged",
    p.End: "episode.sealed",
}


class EpisodeHandler:
    """A new one begins with whatever the log shows to be left undone."""

    def __init__(self, context: EpisodeContext, on_error: Callable[[BaseException], None]) -> None:
        self.context = context
        self.requests_in_progress = 0
        self._episode = context.episode
        self._background = BackgroundTasks(on_error)
        self.submissions = SubmissionHandler(context, self._background)
        self._opening = asyncio.Lock()
        self._catching_up = asyncio.Lock()
        self._is_closed = False
        self._recording = b""  # while a runner is reading it
        if self._is_unsealed:
            self._background.spawn(self._catch_up())

    @property
    def is_idle(self) -> bool:
        is_at_work = self.requests_in_progress or self._background or self.submissions.has_scorer
        return not (is_at_work or self._episode.epoch_is_open)

    async def open(self, request: p.Open) -> p.Reply:
        """Gives the runner an epoch, or says why not."""
        async with self._opening:
            reply = await self._open(request)
        await self.context.flush()
        fault_injection.reached("episode.opened")
        return reply

    async def answer(self, request: p.EpochRequest) -> p.Reply:
        reply = await self.context.check_in(request.fence) or await self._answer(request)
        await self.context.flush()
        if point := _COMMIT_POINTS.get(type(request)):
            fault_injection.reached(point)
        return reply

    async def correct(self, request: p.Correction) -> p.Outcome:
        async with self._opening:  # so that no retry begins meanwhile
            await corrections.correct(self.context, request)
            reply = _outcome(self._episode, self._episode.current)
        await self.context.flush()
        return reply

    def interrupt_if_abandoned(self) -> None:
        if self._is_closed or not self._episode.epoch_is_open:
            return
        is_late = self.context.clock.silence_sec >= _LOOK_AT_LOCK_AFTER_SEC
        is_dead = is_late and self.context.has_dead_runner()
        self._interrupt_if_silent(0 if is_dead else _ABANDONED_AFTER_SEC)

    async def close(self) -> None:
        """No request may be in progress. What is left undone is for the next judge."""
        self._is_closed = True
        await self._background.stop()
        await self.submissions.stop_scorer()

    @property
    def _is_unsealed(self) -> bool:
        return bool(self._episode.tries) and not self._episode.is_sealed

    async def _catch_up(self) -> None:
        """Does what follows from the log and needs no runner: scores what has no verdict, grades
        a try that has ended, and keeps a scorer warm for as long as the epoch is open."""
        async with self._catching_up:
            if not self._is_unsealed:
                return
            has_ended = self._episode.current.ending is not None
            await self.submissions.score_unscored()
            if has_ended:
                await self.submissions.start_scorer()  # a grade names the scorer's runtime
                await final_grading.grade(self.context, await self.submissions.stop_scorer())
            elif self._episode.epoch_is_open:
                await self.submissions.start_scorer()
            else:
                await self.submissions.stop_scorer()

    def _interrupt_if_silent(self, for_sec: float) -> None:
        if self._episode.epoch_is_open and self.context.clock.silence_sec >= for_sec:
            self.context.interrupt("silent")
            self._background.spawn(self.context.flush())
            self._background.spawn(self._catch_up())

    async def _open(self, request: p.Open) -> p.Reply:
        context, episode, log = self.context, self._episode, self.context.log
        sweep = log.state.sweeps.get(request.sweep, Sweep())
        if not sweep.is_planned or request.episode not in sweep.specs:
            raise InputError(f"episode {request.episode} is not in the plan of {request.sweep}")
        token_hash = p.hash_token(request.token)
        if episode.epoch_is_open and episode.token_hash == token_hash:  # a repeated request
            context.reset_clock()
            return _opened(context)
        is_withdrawn = not sweep.is_detached or request.detachment != sweep.detachments
        if request.detachment is not None and is_withdrawn:
            return p.Cancelled()
        self._interrupt_if_silent(
            _SHARED_TAKEOVER_AFTER_SEC if log.connection.is_shared else _TAKEOVER_AFTER_SEC
        )
        if episode.epoch_is_open:
            return p.Busy()
        if episode.tries and episode.current.ending:
            await self._catch_up()
        if episode.is_settled(sweep.plan.retry):
            return _outcome(episode, episode.current)
        if episode.cancelled_at is not None and episode.cancelled_at >= request.revive_before:
            return p.Cancelled()
        if sweep.has_reached_cap:
            return p.AtCap()

        if self._is_unsealed:
            await context.load()
            await check_resumable(context)
            context.stage(ev.EpisodeResumed(request.sweep, episode.epoch + 1, token_hash))
        else:
            receipt = next(reversed(log.state.receipts), None)
            if receipt:
                await log.flush(ev.LAB_CHAIN, log.state.receipts[receipt])
            await log.flush(ev.sweep_chain(request.sweep))
            spec = sweep.specs[request.episode]
            index, origin = await starting_state(context, spec)
            start = ev.EpisodeStarted(
                sweep=request.sweep,
                try_number=len(episode.tries),
                epoch=episode.epoch + 1,
                token_hash=token_hash,
                retry=sweep.plan.retry,
                spec=spec,
                origin=origin,
                receipt=receipt,
            )
            context.start_try(start, index)
        context.reset_clock()
        self._background.spawn(self._catch_up())
        return _opened(context)

    async def _answer(self, request: p.EpochRequest) -> p.Reply:
        context, current = self.context, self._episode.current
        match request:
            case p.End():
                return await self._end(request)
            case p.AwaitScorer() if not current.ending:
                why = await self.submissions.start_scorer()
                return p.NoScorer(why) if why else p.Done()
            case p.LogCall():
                return model_calls.stage_call(context, request)
            case p.GetRecording():
                return await self._recording_page(request.start)
            case p.ListVerdicts():
                return _verdicts(context.index, request.start)
            case p.ListTrace():
                refs = [ref for ref in context.index.trace if ref not in context.log.state.redacted]
                return p.TraceRefs(refs[request.start : request.start + _REFS_PER_PAGE])
            case p.GetBest():
                return _best(context.index, current)
            case _ if not current.ending:
                self._stage_report(request)
        return _standing(context)

    async def _recording_page(self, start: int) -> p.RecordingPage:
        if not (start and self._recording):
            self._recording = await model_calls.packed_recording(self.context)
        if not (page := self._recording[start : start + _RECORDING_PAGE_BYTES]):
            self._recording = b""
        return p.RecordingPage(page)

    async def _end(self, request: p.End) -> p.Reply:
        context, ending, current = self.context, request.ending, self._episode.current
        artifact = ending.artifact if current.takes_artifact else None
        size = len(await context.blobs.get(artifact.ref)) if artifact else None
        if stale := context.staleness(request.fence):
            return stale
        if not current.ending:
            self._stage_snapshot(request.trees)
            final_grading.stage_ending(context.log, current, context.clock.t, ending, size)
            await context.flush()
        await self._catch_up()
        return _outcome(self._episode, current)

    def _stage_report(self, request: p.EpochRequest) -> None:
        context, current, t = self.context, self._episode.current, self.context.clock.t
        match request:
            case p.Begin():
                context.clock.resume()
                if not self._episode.agent_is_running:
                    context.stage(ev.AgentStarted(t))
            case p.Heartbeat() if t - current.t >= _CLOCK_EVERY_SEC:
                context.stage(ev.Clock(t))
            case p.LogSetup(request=name):
                context.stage_once(name, ev.TrialStarted(t, name, request.setup))
            case p.ReportUsage(request=name):
                context.stage_once(name, ev.UsageReported(t, name, request.usage))
            case p.LogReply():
                model_calls.stage_reply(context, request)
            case p.LogReplay(replayed=replayed):
                context.stage_once(replayed.request, msgspec.structs.replace(replayed, t=t))
            case p.ReportSubmissions(first=first) if current.spec.evidence != "judged":
                name = str(first)
                context.stage_once(name, ev.SubmissionsReported(t, name, first, request.points))
            case p.LogTrace(request=name, batch=(ref, count)):
                context.stage_once(name, ev.Trace(t, name, current.trace_entries, count, ref))
            case p.Warn(request=name):
                text = context.log.salted(request.text.encode())
                context.stage_once(name, ev.WarningLogged(t, name, request.code, text.ref), text)
            case p.LogSnapshot():
                self._stage_snapshot(request.trees)
            case p.Interrupt():
                self._stage_snapshot(request.trees)
                context.interrupt("stopped")
                self._background.spawn(self._catch_up())

    def _stage_snapshot(self, trees: p.Trees | None) -> None:
        if trees:
            context, n = self.context, len(self._episode.current.snapshots)
            fields = msgspec.structs.asdict(trees)
            texts = [context.log.salted(text)] if (text := fields.pop("left_out")) else []
            ref = texts[0].ref if texts else None
            snapshot = ev.Snapshot(t=context.clock.t, n=n, text_ref=ref, **fields)
            context.stage_once(trees.request, snapshot, *texts)


def _standing(context: EpisodeContext) -> p.Standing:
    episode, sweep, t = context.episode, context.sweep, context.clock.t
    current = episode.current
    return p.Standing(
        t=t,
        submissions=current.submissions,
        remaining=current.remaining_after(current.submissions),
        best=current.best.score if current.best else None,
        usage=current.usage,
        snapshots=len(current.snapshots),
        trace_entries=current.trace_entries,
        spent=current.spent(t),
        cancelled=episode.cancelled_at is not None,
        calls=current.metering.calls,
        sweep_cap="reached" if sweep.has_reached_cap else "below" if sweep.cap_usd else None,
    )


def _opened(context: EpisodeContext) -> p.Opened:
    current = context.episode.current
    return p.Opened(
        spec=current.spec,
        try_number=current.start.try_number,
        resumed=current.resumes > 0,
        standing=_standing(context),
        work_tree=current.work_tree,
        state_tree=current.state_tree,
        session_tree=current.session_tree,
        partial=current.partial,
        has_calls=current.has_calls,
        needs_replay=current.forked_call is not None and not current.snapshots,
    )


def _outcome(episode: Episode, ended: Try) -> p.Outcome:
    assert ended.ending and ended.sealed_at
    own_tokens = ended.metering.own_count.n_total_tokens
    return p.Outcome(
        **episode.result_of(ended)._asdict(),
        graded=ended.latest_reward,
        is_excluded=episode.is_excluded,
        is_disqualified=episode.is_disqualified,
        exception_type=ended.ending.exception_type,
        should_retry=ended.should_retry,
        try_number=ended.start.try_number,
        submissions=ended.submissions,
        t=ended.t,
        usage=ended.metering.total,
        own_tokens=None if own_tokens == ended.usage.n_total_tokens else own_tokens,
        sealed_at=ended.sealed_at,
    )


def _verdicts(index: TryIndex, start: int) -> p.Verdicts:
    page, size = [], 0
    for n in range(start, len(index.submissions)):
        if (verdict := index.submissions[n].verdict) is None or size > _PAGE_CHARS:
            break
        page.append(verdict)
        size += len(verdict.reason) + _CHARS_PER_VERDICT
    return p.Verdicts(page)


def _best(index: TryIndex, current: Try) -> p.Best:
    if current.best is None:
        return p.Best()
    best = index.submissions[current.best.n]
    content = p.Stored(best.content_ref) if best.content is None else best.content
    return p.Best(best.verdict, content)
