"""Decides which runner has an episode, and logs what that runner asks within the rules."""

import asyncio
from collections.abc import Callable
from hashlib import sha256

import msgspec

from scoreledger.errors import InputError
from scoreledger.judge import corrections, episode_context
from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext, stage_ending
from scoreledger.judge.grading import Grader
from scoreledger.judge.protocol import FencingToken
from scoreledger.judge.rpc import Spawn
from scoreledger.judge.starting_state import check_resumable, starting_state
from scoreledger.ledger import commit_points
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.sweeps import Sweep


class EpochClock:
    """It moves only when the runner is heard from, so a dead runner's time is never charged.

    A runner's reading can push it forward, as after the judge's own restart, but never back.
    """

    def __init__(self, now: Callable[[], float], t: float, limit: float) -> None:
        self.t = t
        self._now = now
        self._limit = limit
        self._heard_at = now()
        self._has_stopped = False

    @property
    def silence(self) -> float:
        return self._now() - self._heard_at

    def go_on(self) -> None:
        self._has_stopped = False

    def hear(self, claim: FencingToken, *, agent_has_started: bool) -> None:
        self._has_stopped |= claim.clock_has_stopped
        now = self._now()
        elapsed = now - self._heard_at if agent_has_started and not self._has_stopped else 0.0
        self._heard_at = now
        self.t = max(self.t, min(round(max(self.t + elapsed, claim.t), 6), self._limit))


CLOCK_EVERY_SEC = 4.0
TAKEOVER_AFTER_SEC = 4.0  # of silence, when another runner asks for the episode
SHARED_TAKEOVER_AFTER_SEC = 15.0  # the same across a network, where a runner may be reconnecting
ABANDONED_AFTER_SEC = 30.0  # of silence, when none does


class EpisodeHandler:
    def __init__(self, case: EpisodeContext, spawn: Spawn) -> None:
        self.visitors = 0
        self._case = case
        self._episode = case.episode
        self._grader = Grader(case)
        self._spawn = spawn
        self._grading: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self._clock = self._new_clock()
        self._keep_grading()

    @property
    def is_idle(self) -> bool:
        is_grading = self._grading is not None and not self._grading.done()
        return not (self.visitors or self._episode.epoch_is_open or is_grading)

    async def answer(self, request: p.Open | p.Correction | p.EpochRequest) -> p.Reply:
        self.visitors += 1
        try:
            if isinstance(request, p.Open):
                async with self._opening:
                    reply = await self._open(request)
            elif isinstance(request, p.Correction):
                async with self._opening:  # so that no retry begins meanwhile
                    reply = await corrections.correct(self._case, request)
            else:
                reply = await self._answer_runner(request)
            await self._case.flush()
        finally:
            self.visitors -= 1
        if point := _COMMIT_POINTS.get(type(request)):
            commit_points.reached(point)
        return reply

    async def close_epoch_if_silent(self, for_sec: float = ABANDONED_AFTER_SEC) -> None:
        if self._episode.epoch_is_open and self._clock.silence >= for_sec:
            self._case.stage(ev.EpisodeInterrupted(self._clock.t, "silent"))
            self._grader.wake()
            await self._case.flush()

    async def _open(self, request: p.Open) -> p.Reply:
        episode, log = self._episode, self._case.log
        sweep = log.state.sweeps.get(request.sweep, Sweep())
        if not sweep.is_planned or request.episode not in sweep.specs:
            raise InputError(f"episode {request.episode} is not in the plan of {request.sweep}")
        token_hash = _hash(request.token)
        if episode.epoch_is_open and episode.token_hash == token_hash:
            self._clock = self._new_clock()
            return episode_context.opened(episode, self._clock.t)
        is_withdrawn = not sweep.is_detached or request.detachment != sweep.detachments
        if request.detachment is not None and is_withdrawn:
            return p.Cancelled()
        patience = SHARED_TAKEOVER_AFTER_SEC if log.link.is_shared else TAKEOVER_AFTER_SEC
        await self.close_epoch_if_silent(patience)
        if episode.epoch_is_open:
            return p.Busy()
        if episode.tries and episode.current.ending:
            await self._sealed()
        if episode.is_settled(sweep.plan.retry):
            return episode_context.outcome(episode, episode.current)
        if episode.cancelled_at is not None and episode.cancelled_at >= request.revive_before:
            return p.Cancelled()

        if episode.tries and not episode.is_sealed:
            await self._case.load()
            await check_resumable(self._case)
            self._case.stage(ev.EpisodeResumed(request.sweep, episode.epoch + 1, token_hash))
        else:
            await self._start_try(request, sweep)
        self._clock = self._new_clock()
        self._keep_grading()
        return episode_context.opened(episode, self._clock.t)

    async def _start_try(self, request: p.Open, sweep: Sweep) -> None:
        log, spec = self._case.log, sweep.specs[request.episode]
        await log.flush(ev.sweep_chain(request.sweep))
        self._case.transcript, origin = await starting_state(self._case, spec)
        self._case.stage(
            ev.EpisodeStarted(
                sweep=request.sweep,
                try_number=len(self._episode.tries),
                epoch=self._episode.epoch + 1,
                token_hash=_hash(request.token),
                retry=sweep.plan.retry,
                spec=spec,
                origin=origin,
            )
        )

    async def _answer_runner(self, request: p.EpochRequest) -> p.Reply:
        if self._staleness(request) is None:
            await self._case.load()
        if stale := self._staleness(request):
            return stale
        current = self._episode.current
        self._clock.hear(request.claim, agent_has_started=self._episode.agent_is_running)
        match request:
            case p.Submit():
                return await self._submit(request)
            case p.End():
                return await self._end(request)
            case p.AwaitScorer() if not current.ending:
                self._keep_grading()
                why = await self._grader.obstacle_to_scorer()
                return p.NoScorer(why) if why else p.Done()
            case p.ListVerdicts():
                return episode_context.verdicts(self._case.transcript, request.start)
            case p.ListTrace():
                redacted = self._case.log.state.redacted
                return episode_context.trace_refs(self._case.transcript, redacted, request.start)
            case p.GetBest():
                return episode_context.best(self._case.transcript, current)
            case _ if not current.ending:
                self._log_news(request)
        return episode_context.standing(self._episode, self._clock.t)

    def _staleness(self, request: p.EpochRequest) -> p.Stale | None:
        if self._episode.token_hash != _hash(request.claim.token):
            return p.Stale(replaced=True)
        if self._episode.epoch_is_open or self._episode.current.ending:
            return None
        return p.Stale(replaced=False)

    def _log_news(self, request: p.EpochRequest) -> None:
        case, t = self._case, self._clock.t
        match request:
            case p.Begin():
                self._clock.go_on()
                if not self._episode.agent_is_running:
                    case.stage(ev.AgentStarted(t))
            case p.Heartbeat() if t - self._episode.current.t >= CLOCK_EVERY_SEC:
                case.stage(ev.Clock(t))
            case p.LogSetup(request=name):
                case.stage_once(name, ev.TrialStarted(t, name, request.setup))
            case p.ReportUsage(request=name):
                case.stage_once(name, ev.UsageReported(t, name, request.usage))
            case p.ReportSubmissions(first=first) if (
                self._episode.current.spec.evidence != "judged"
            ):
                name = str(first)
                case.stage_once(name, ev.SubmissionsReported(t, name, first, request.points))
            case p.LogTrace(request=name, batch=(ref, count)):
                first = self._episode.current.trace_entries
                case.stage_once(name, ev.Trace(t, name, first, count, ref))
            case p.Warn(request=name):
                text = case.log.salted(request.text.encode())
                case.stage_once(name, ev.WarningLogged(t, name, request.code, text.ref), text)
            case p.LogSnapshot():
                self._log_snapshot(request.trees)
            case p.Interrupt():
                self._log_snapshot(request.trees)
                case.stage(ev.EpisodeInterrupted(t, "stopped"))
                self._grader.wake()

    def _log_snapshot(self, trees: p.Trees | None) -> None:
        if trees:
            n = len(self._episode.current.snapshots)
            fields = msgspec.structs.asdict(trees)
            texts = [self._case.log.salted(text)] if (text := fields.pop("left_out")) else []
            ref = texts[0].ref if texts else None
            snapshot = ev.Snapshot(t=self._clock.t, n=n, text_ref=ref, **fields)
            self._case.stage_once(trees.request, snapshot, *texts)

    async def _submit(self, request: p.Submit) -> p.Reply:
        commit_points.reached("submission.received")
        case = self._case
        if isinstance(request.content, p.Stored):
            ref, size, inline = request.content.ref, 0, []
            if not self._episode.current.refusal(self._clock.t):  # or else it may not be stored
                size = len(await case.blobs.get(ref))
            if stale := self._staleness(request):
                return stale
        else:
            blob = case.log.salted(request.content)
            ref, size, inline = blob.ref, len(request.content), [blob]

        current, t = self._episode.current, self._clock.t
        if request.request not in case.transcript.by_request:
            if why := current.refusal(t) or (None if self._episode.agent_is_running else "ended"):
                return p.Refused(why, current.submissions, current.wait_before_submitting(t))
            case.stage(ev.Submission(t, current.submissions, request.request, size, ref), *inline)
            self._grader.wake()
        entry = case.transcript.by_request[request.request]
        if entry.content_ref != ref:
            return p.Refused("key_reused", current.submissions)
        self._keep_grading()
        await self._grader.verdict_given(entry)
        assert entry.verdict is not None
        return entry.verdict

    async def _end(self, request: p.End) -> p.Reply:
        ending, current = request.ending, self._episode.current
        artifact = ending.artifact if current.takes_artifact else None
        size = len(await self._case.blobs.get(artifact.ref)) if artifact else None
        if stale := self._staleness(request):
            return stale
        if not current.ending:
            self._log_snapshot(request.trees)
            stage_ending(self._case.log, current, self._clock.t, ending, size)
            self._grader.wake()
            self._keep_grading()
            await self._case.flush()
        await self._sealed()
        return episode_context.outcome(self._episode, current)

    async def _sealed(self) -> None:
        self._keep_grading()
        await self._grader.sealed()

    def _keep_grading(self) -> None:
        if self._grader.has_work and (self._grading is None or self._grading.done()):
            self._grading = self._spawn(self._grader.work())

    def _new_clock(self) -> EpochClock:
        tries = self._episode.tries
        t, limit = (tries[-1].t, tries[-1].spec.limits.time_sec) if tries else (0.0, 0.0)
        return EpochClock(self._case.log.tenure.uptime, t, limit)


# Each is reached when the request's events are on disk and its reply is not yet sent.
_COMMIT_POINTS: dict[type, commit_points.CommitPoint] = {
    p.Open: "episode.opened",
    p.Submit: "verdict.logged",
    p.ReportUsage: "usage.logged",
    p.LogSnapshot: "snapshot.logged",
    p.End: "episode.sealed",
}


def _hash(token: str) -> str:
    return sha256(token.encode()).hexdigest()
