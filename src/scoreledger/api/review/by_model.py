"""Has a model read each rewarded transcript, and logs its verdicts.

`review --model` sends each rewarded transcript to that model, with the same keys and base URLs that
a local agent would use. The rubric is `projections/review/rubric.md`, unless you give `--rubric`.
The model has no tools, and is told not to obey the transcript, but text in it may still sway the
verdict.

- Each verdict is logged in the table `reviews`. The calls pass through the gateway of a temporary
  lab, so their bodies are not kept.
- If an answer is malformed, or cites a step that was not shown, the model is asked once more. After
  that the verdict stays `unknown` for that model and rubric.
- A long transcript is read in parts, each with the task's instruction. A part is halved if the
  provider rejects its length. Set `--context` if your server silently cuts long prompts.
- Earlier runs with the same model and rubric count towards `--max-cost`. Calls in flight still
  finish. Only a server on this machine may have no price, and then there is no cap.
- A stopped review continues from the last part that has a verdict. A call that a crash cut off is
  counted, at an unknown cost.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from scoreledger.api.corrections import new_request_id
from scoreledger.api.review.flags import Review
from scoreledger.api.review.model_client import CallFailure, Question, ask
from scoreledger.api.run import RunObserver, run_plan
from scoreledger.api.scratch_folder import scratch_folder
from scoreledger.errors import InputError
from scoreledger.files import read_text, user_path
from scoreledger.foreign_json import as_amount
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder, TemporaryLab
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import (
    MAX_SECONDS,
    EpisodeSpec,
    Evidence,
    Limits,
    Pacing,
    RetryPolicy,
)
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.sql import literal
from scoreledger.projections.review import model_prompt
from scoreledger.projections.review.model_prompt import Answer, Line, Part
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.budget import parse_cap
from scoreledger.runner.episode.executor_interface import ExecutionContext, Executor, PlannedEpisode
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.gateway.proxy import DRAIN_SEC
from scoreledger.runner.gateway.upstream import Access, CommandRoute, Upstream
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.plan import check_name, make_plan, with_id
from scoreledger.runner.tasks.task import Task
from scoreledger.text import counted, dollars

DEFAULT_CAP_USD = 5.0
DEFAULT_CONTEXT_TOKENS = 100_000
MAX_RUBRIC_BYTES = 2**16
_CHARS_PER_TOKEN = 2  # few, which leaves room for the answer
_LEAST_PART_CHARS = 2000
_WAITS_SEC = (1, 4)  # before a call is made again
_PRICE_KEYS = ("input_cost_per_token", "output_cost_per_token")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class ReviewSettings:
    model: str
    rubric: Path
    cap_usd: float | None
    model_info: dict[str, float]
    context_tokens: int
    concurrent: int

    @classmethod
    def of(
        cls,
        model: str,
        rubric: str | os.PathLike[str] | None,
        cap_usd: str | float | None,
        price: str | tuple[float, float] | None,
        context_tokens: int | None,
        concurrent: int | None,
    ) -> "ReviewSettings":
        """`price` is the dollars for a million tokens of input, and of output."""
        check_name(model, "a model")
        given = price.split(",") if isinstance(price, str) else price or ()
        amounts = [as_amount(str(one).strip(" $")) for one in given]
        if price is not None and (len(amounts) != len(_PRICE_KEYS) or None in amounts):
            raise InputError("--price takes dollars for a million tokens in and out, such as 3,15")
        return cls(
            model,
            model_prompt.DEFAULT_RUBRIC if rubric is None else user_path(rubric),
            parse_cap(cap_usd),
            {key: (usd or 0) / 1e6 for key, usd in zip(_PRICE_KEYS, amounts, strict=False)},
            context_tokens or DEFAULT_CONTEXT_TOKENS,
            concurrent or Pacing().concurrency,
        )


@dataclass
class ReviewRun:
    due: int = 0  # transcripts that had no verdict yet
    finished: int = 0
    problems: list[str] = field(default_factory=list)  # why the others have none

    @property
    def why_unfinished(self) -> str | None:
        if self.finished == self.due:
            return None
        left, why = counted(self.due - self.finished, "transcript"), "".join(self.problems[-1:])
        return f"the model has yet to read {left}, since {why}. Run it again to continue."


async def review_by_model(
    lab: LabFolder, found: Review, settings: ReviewSettings, note: Callable[[str], None]
) -> ReviewRun:
    reviewer = _Reviewer(found, settings, note)
    run, cap = reviewer.result, reviewer.cap_usd()
    if not (due := reviewer.due_episodes()):
        return run
    left = None if cap is None else cap - reviewer.spent_usd()
    run.due = len(due)
    if cap is not None and left is not None and left <= 0:
        run.problems.append(_at_cap(cap))
        return run
    limit = "with no cap: it has no price" if cap is None else f"for at most {dollars(cap)} in all"
    note(f"{settings.model} has {counted(len(due), 'transcript')} to read, {limit}")
    pacing = Pacing(concurrency=settings.concurrent, snapshot_every_sec=MAX_SECONDS)
    plan = make_plan("review", map(reviewer.planned, due), RetryPolicy((), 0), pacing).capped(left)
    with services_for(lab):
        async with open_session(lab) as reviewer.lab, scratch_folder() as folder:
            try:
                with services_for(scratch := TemporaryLab(folder / "lab")):
                    async with open_session(scratch) as session:
                        results = (await run_plan(session, plan, RunObserver())).results
            finally:
                await reviewer.lab.judge.ask(p.Settle(None))
    if reviewer.refusal:
        raise InputError(reviewer.refusal)
    if cap is not None and any(one.fate == "paused" for one in results):
        run.problems.append(_at_cap(cap))
    return run


def _at_cap(cap_usd: float) -> str:
    return f"it has reached the cap of {dollars(cap_usd)}, which --max-cost can raise"


class _StopError(Exception):
    """This transcript gets no further now."""


class _Reviewer(Executor):
    name = default_agent_name = "reviewer"
    lab: Session  # the one whose transcripts it reads

    def __init__(
        self, found: Review, settings: ReviewSettings, note: Callable[[str], None]
    ) -> None:
        self.result = ReviewRun()
        self.refusal: str | None = None  # which every further call would meet too
        self._found, self._options, self._note = found, settings, note
        rubric = read_rubric(settings.rubric)
        self._rubric_hash = sha256(rubric.encode()).hexdigest()
        self._instructions = model_prompt.instructions(rubric)
        self._upstream, self._model = _route(settings.model)
        config = {"model_name": settings.model, "model_info": settings.model_info}
        self._agent = self.describe(config, Path())
        room = settings.context_tokens * _CHARS_PER_TOKEN
        self._part_chars = max(room - len(self._instructions), _LEAST_PART_CHARS)
        self._takes_schema = True

    def cap_usd(self) -> float | None:
        """Only a server on this machine may go without a price, and so without a cap."""
        model, given = self._options.model, self._options.cap_usd
        if not self._upstream.why_unpriced(model, self._agent.launcher.config):
            return given or DEFAULT_CAP_USD
        if given or urlsplit(self._upstream.url).hostname not in _LOOPBACK:
            raise InputError(
                f"the price of {model} is not known, so no cap could hold: give the dollars for a "
                "million tokens of input and of output, such as --price 3,15"
            )
        return None

    def spent_usd(self) -> float:
        query = f"SELECT coalesce(fsum(cost_usd), 0) FROM reviews WHERE {self._is_this_review}"
        return float(self._found.database.rows(query).values[0][0])

    def due_episodes(self) -> list[str]:
        rows = self._found.database.rows(f"""
            SELECT episode_id FROM log.review_status
            WHERE {self._found.selection.condition} AND is_rewarded AND steps > 0
                AND result <> 'disqualified' AND episode_id NOT IN (
                    SELECT episode_id FROM reviews
                    WHERE {self._is_this_review} AND verdict <> 'unfinished'
                )
            ORDER BY episode_id
        """)
        return [episode_id for (episode_id,) in rows.values]

    def planned(self, episode_id: str) -> PlannedEpisode:
        spec = EpisodeSpec(
            id="",
            task="review",
            task_digest=self._rubric_hash,
            agent=self.name,
            agent_digest=self._agent.digest,
            model=self._options.model,
            key=episode_id,
            limits=Limits(MAX_SECONDS),
            executor=self.name,
            isolation="none",
            evidence="simulated",
            agent_ref="",
        )
        return PlannedEpisode(with_id(spec), self, self._agent.launcher, agent=self._agent)

    def evidence(self, task: Task) -> Evidence:
        return "simulated"

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        """It has no task."""

    async def stop_leftovers(self, workspace: Workspace) -> None:
        """It starts no process."""

    async def run(self, context: ExecutionContext) -> p.Ending:
        if not self.refusal:
            episode_id = context.spec.key or ""
            access = await context.open_gateway(self._upstream)
            await context.start_clock()
            try:
                verdict = await self._read(episode_id, context, access)
            except _StopError as error:
                self.result.problems.append(str(error))
            else:
                self.result.finished += 1
                self._note(
                    f"[{self.result.finished}/{self.result.due}] {short(episode_id)} {verdict}"
                )
        return p.Ending("completed", reward=1.0)

    async def _read(self, episode_id: str, context: ExecutionContext, access: Access) -> str:
        of_episode = f"episode_id = {literal(episode_id)}"
        messages = f"SELECT step, role, tool, text FROM transcripts WHERE {of_episode} ORDER BY n"
        lines = model_prompt.as_lines(self._found.database.rows(messages).values)
        start, verdicts = self._progress(of_episode, len(lines))
        entry = ev.Review(
            request="",
            model=self._options.model,
            rubric=self._rubric_hash,
            start=start,
            end=start,
            size=len(lines),
            verdict=None,
            flags=(),
            calls=0,
            usage=ev.Usage(),
            text_ref="",
        )
        log = _ReviewLog(self.lab, episode_id, context, entry)
        try:
            while start < len(lines):
                part, answer = await self._judge_part(lines, start, log, access)
                await log.verdict(part.end, answer)
                start, verdicts = part.end, [*verdicts, answer.verdict]
        finally:
            await log.rest()
        return min(verdicts, key=("flagged", "unknown", "clean").index)

    async def _judge_part(
        self, lines: list[Line], start: int, log: "_ReviewLog", access: Access
    ) -> tuple[Part, Answer]:
        """A malformed answer is asked for once more."""
        waits, complaint = iter(_WAITS_SEC), ""
        while True:
            part = model_prompt.next_part(lines, start, self._part_chars)
            again = (
                complaint and f"\nYour first answer was refused, since {complaint}. Answer anew."
            )
            question = Question(self._instructions + again, part.text, self._takes_schema)
            match await log.call(partial(self._ask, access, question)):
                case str(text):
                    try:
                        return part, model_prompt.read_answer(text, part)
                    except ValueError as error:
                        if complaint:
                            return part, Answer(
                                "unknown", (), [f"two answers were refused, since {error}"]
                            )
                        complaint = str(error)
                case CallFailure("too long") if part.end > start + 1:
                    self._part_chars = min(self._part_chars, len(part.text) // 2)
                case CallFailure("schema"):
                    self._takes_schema = False
                case CallFailure("filtered", text):
                    return part, Answer("unknown", (), [text])
                case CallFailure("transient", text):
                    if (wait := next(waits, None)) is None:
                        raise _StopError(f"its provider failed: {text}")
                    await asyncio.sleep(wait)
                case CallFailure(_, text):
                    self.refusal = f"{self._options.model} refused the review: {text}"
            if halted := log.context.epoch.halted:
                self.refusal = f"the cap cannot hold for {self._options.model}: {halted.detail}"
            if self.refusal:
                raise _StopError

    async def _ask(self, access: Access, question: Question) -> str | CallFailure:
        client, provider = self.lab.providers.client, self._upstream.provider
        return await ask(client, access, provider, self._model, question)

    def _progress(self, of_episode: str, size: int) -> tuple[int, list[str]]:
        """Where an earlier run got to, unless a redaction has changed the transcript since."""
        [(end, verdicts)] = self._found.database.rows(f"""
            SELECT max((body ->> 'end')::BIGINT), list(body ->> 'verdict')
            FROM events
            WHERE {of_episode} AND type = 'review' AND (body ->> 'verdict') IS NOT NULL
                AND (body ->> 'size') = '{size}' AND (body ->> 'rubric') = '{self._rubric_hash}'
                AND (body ->> 'model') = {literal(self._options.model)}
                AND try_number = (SELECT tries - 1 FROM log.results WHERE {of_episode})
        """).values
        return end or 0, verdicts or []

    @property
    def _is_this_review(self) -> str:
        mine = f"model = {literal(self._options.model)} AND rubric = '{self._rubric_hash}'"
        return f"{self._found.selection.condition} AND {mine}"


class _ReviewLog:
    """Each of its events has what the gateway has metered since the one before."""

    def __init__(
        self, lab: Session, episode_id: str, context: ExecutionContext, entry: ev.Review
    ) -> None:
        self.context = context
        self._lab = lab
        self._episode_id = episode_id
        self._entry = entry
        self._logged = ev.Usage()

    async def call[T](self, send: Callable[[], Awaitable[T]]) -> T:
        """Logged first, so that a crash leaves a call of unknown cost and not an unknown call."""
        await self._log(replace(self._entry, calls=1), [])
        sending = asyncio.ensure_future(send())
        try:
            return await asyncio.shield(sending)
        finally:  # after Ctrl-C, to learn what it cost. At the cap it was not sent.
            await asyncio.wait([sending], timeout=0 if self.context.epoch.is_at_cap else DRAIN_SEC)
            sending.cancel()

    async def verdict(self, end: int, answer: Answer) -> None:
        entry = replace(self._entry, end=end, verdict=answer.verdict, flags=answer.flags)
        await self._log(entry, answer.reasons)
        self._entry = replace(self._entry, start=end, end=end)

    async def rest(self) -> None:
        if (await self.context.epoch.refresh()).usage != self._logged:
            await self._log(self._entry, [])

    async def _log(self, entry: ev.Review, reasons: list[str]) -> None:
        used = (await self.context.epoch.refresh()).usage
        entry = replace(entry, request=new_request_id(), usage=used.beyond(self._logged))
        self._logged = used
        mask = self.context.launcher.mask.for_records
        await self._lab.judge.ask(
            p.LogReview(self._episode_id, entry, [*map(mask.over_text, reasons)])
        )


def read_rubric(path: Path) -> str:
    """Its hash does not depend on how an editor saved it."""
    if not (text := "\n".join(read_text(path, max_bytes=MAX_RUBRIC_BYTES).splitlines()).strip()):
        raise InputError(f"{path} is empty: say in it what the model is to flag")
    return text + "\n"


def _route(model: str) -> tuple[Upstream, str]:
    """Returns the provider, and the model's name there."""
    if (route := CommandRoute.of({"model_name": model}, os.environ)) is None:
        raise InputError(
            f"found no key or base URL for {model}: name it as PROVIDER/NAME, and set a variable "
            "such as OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or OPENAI_BASE_URL"
        )
    from harbor.agents.agent_auth_resolution import provider_aliases

    prefix, _, name = model.partition("/")
    has_prefix = name and provider_aliases().get(prefix, prefix) == route.upstream.provider
    return route.upstream, name if has_prefix else model
