"""`Lab` and `Stream`: the Python interface to the use cases in this package."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from scoreledger.api.cluster import DetachedSweep, detach_plan, detach_unfinished, why_waiting
from scoreledger.api.lab_calls import (
    Texts,
    TextsOrPaths,
    as_names,
    as_texts,
    as_texts_or_paths,
    call,
    check_name,
    check_range,
    deferred_warnings,
    wait_for,
    warn_user,
)
from scoreledger.api.model_calls import ModelCall, read_call
from scoreledger.api.open_tables import When, open_database
from scoreledger.api.plans import CallPlanner, plan_fork, plan_sweep
from scoreledger.api.publish import public_key, publish_checkpoint
from scoreledger.api.receipts import TrustedParties
from scoreledger.api.run import Row, RunObserver, as_row, cancel_episodes, resume_sweeps, run_plan
from scoreledger.api.shared_session import SharedSession
from scoreledger.api.snapshots import diff_snapshots, write_snapshot
from scoreledger.api.trust_folder import set_trust
from scoreledger.api.verify import (
    Given,
    Verification,
    open_source,
    verify,
)
from scoreledger.errors import InputError
from scoreledger.files import user_path
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at, shared_lab
from scoreledger.lab.reader import Source, replay_episode
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.events import Event
from scoreledger.ledger.fold.sweep_membership import PYTHON_RUN
from scoreledger.ledger.trees.manifest import Change
from scoreledger.runner.budget import BudgetLike, as_budget, parse_cap
from scoreledger.runner.episode.executor_interface import Executor, PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.planning.from_log import ForkPoint
from scoreledger.runner.planning.plan import (
    MAX_CONCURRENCY,
    MAX_RETRIES,
    Plan,
    as_resume_by,
    as_stream,
    check_machine,
    make_plan,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from scoreledger.api.audit import AuditResult
    from scoreledger.api.export import ExportResult
    from scoreledger.api.gc import GcResult
    from scoreledger.api.import_results import ImportResult
    from scoreledger.api.leaderboard.check import CheckResult
    from scoreledger.api.redact import RedactResult
    from scoreledger.api.register import RegisterResult
    from scoreledger.api.regrade import RegradeResult
    from scoreledger.api.report_frames import (
        ComparisonFrames,
        FailureFrames,
        ReportFrames,
        ReviewFrames,
    )
    from scoreledger.api.sources import Difference
    from scoreledger.projections.database import Database


type SnapshotFolder = Literal["work", "state"] | None


class Lab:
    """A signed log: in a folder, at a URL, or in a bundle, which can only be read.

    Without an `executor`, episodes run in Docker.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        executor: Executor | None = None,
        concurrency: int = 4,
        max_retries: int = 2,
    ) -> None:
        if not isinstance(executor, Executor | None):
            raise InputError(
                "the executor must be HarborExecutor(), LocalExecutor() or FakeExecutor()"
            )
        check_range("concurrency", concurrency, 1, MAX_CONCURRENCY)
        check_range("max_retries", max_retries, 0, MAX_RETRIES)
        path = user_path(root)
        self._place = path.resolve() if os.path.isfile(path) else lab_at(root)  # a Path is a bundle
        self._executor = executor
        self._pacing = Pacing(concurrency=concurrency)
        self._retry = RetryPolicy(max_retries=max_retries)

    @property
    def root(self) -> Path:
        """For a lab at a URL, where this machine keeps its own things of it."""
        return self._place if isinstance(self._place, Path) else self._place.root

    async def run(
        self,
        task: str | os.PathLike[str],
        agent: Mapping[str, Any],
        *,
        tags: Mapping[str, Any] | None = None,
        budget: BudgetLike = None,
        key: str | None = None,
        **overrides: Any,
    ) -> Row:
        """Runs one episode, or resumes it, or gives its result if it has finished."""
        given = {"task": task, "agent": agent, "tags": tags, "budget": budget, "key": key}
        return (await self.run_many([given | overrides]))[0]

    async def run_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Row]:
        """Each call holds the arguments of `run`. All are planned before any starts."""
        return await self._run_episodes(PYTHON_RUN, await self._plan_calls(list(calls)))

    async def sweep(
        self,
        file: str | os.PathLike[str],
        *,
        concurrent: int | None = None,
        max_retries: int | None = None,
        max_total_cost_usd: float | None = None,
        rules: str | os.PathLike[str] | None = None,
    ) -> list[Row]:
        """Runs a sweep file or a Harbor job config, or what is left. Gives a row for each episode.

        The keywords and the lab's `executor` take the place of what the file says. Where neither
        they nor the file give a concurrency, the sweep shares the lab's. A plan that breaks a
        leaderboard's `rules` raises InputError.
        """

        def prepare() -> Plan:
            plan = self._plan_sweep(file, concurrent, max_retries, parse_cap(max_total_cost_usd))
            _check_plan(plan, rules, self._folder, is_about_to_run=True)
            check_machine(plan.episodes)
            return plan

        return await self._run_plan(await asyncio.to_thread(prepare))

    async def resume(
        self,
        sweep: str | None = None,
        *,
        concurrent: int | None = None,
        max_total_cost_usd: float | None = None,
        by: Literal["replay", "snapshot"] | None = None,
        retry: bool = False,
    ) -> list[Row]:
        """Goes on with all that is unfinished, or with one sweep even if it was cancelled.

        `retry` also runs again what failed through no fault of the agent.

        Gives a row for each episode that it took up. Where a sweep cannot be resumed, it raises
        InputError once the others have run.
        """
        check_name("sweep", sweep)
        _check_concurrent(concurrent)
        cap, by = parse_cap(max_total_cost_usd), as_resume_by(by)
        self._folder.must_exist()
        continue_sweeps = resume_sweeps
        if retry:
            from scoreledger.api.retry import retry_and_resume as continue_sweeps
        async with self._session.use() as (session, _):
            run = await continue_sweeps(session, sweep, _WarningObserver(), concurrent, cap, by)
        if run.not_resumed:
            raise InputError("; ".join(run.not_resumed))
        return [as_row(result) for result in run.results if result.fate != "skipped"]

    async def fork(
        self,
        episode: str,
        *,
        at: int | None = None,
        budget: BudgetLike = None,
        at_call: int | None = None,
        model: str | None = None,
    ) -> Row:
        """Goes on from an episode's snapshot `at`, by default its last, as a new episode.
        With `at_call` it replays the model calls before that one, and goes on from there.

        The budget is the fork's total, with all that was used up to that point.
        """
        check_name("episode", episode, is_required=True)
        if not isinstance(at, int | None):
            raise InputError("at must be a snapshot's number")
        if not isinstance(at_call, int | None):
            raise InputError("at_call must be a model call's number")
        point = ForkPoint(at, at_call, model)
        limits, retries = as_budget(budget), self._retry.max_retries
        with tempfile.TemporaryDirectory() as scratch:
            plan = await plan_fork(self._folder, episode, Path(scratch), point, limits, retries)
            [row] = await self._run_plan(plan)
        return row

    def cancel(self, name: str | None = None) -> list[str]:
        """Stops a sweep, an episode, or all that is unfinished. Gives the episodes' ids."""
        check_name("name", name)
        return wait_for(cancel_episodes(self._folder, name))

    def detach(
        self,
        sweep: str | None = None,
        *,
        file: str | os.PathLike[str] | None = None,
        label: str | Iterable[str] = (),
        concurrent: int | None = None,
        max_total_cost_usd: float | None = None,
    ) -> list[DetachedSweep]:
        """Leaves episodes to the workers of a lab at a URL, and returns at once.

        They are those of a sweep `file`, or else those that `resume` would take up.
        """
        check_name("sweep", sweep)
        _check_concurrent(concurrent)
        if sweep is not None and file is not None:
            raise InputError("give a logged sweep or a file, not both")
        lab = shared_lab(self._folder.location, "detach")
        labels, cap = as_texts("label", label), parse_cap(max_total_cost_usd)
        if file is None:
            sweeps = wait_for(detach_unfinished(lab, sweep, labels, concurrent, cap))
        else:
            plan = self._plan_sweep(file, concurrent, None, cap)
            sweeps = [wait_for(detach_plan(lab, plan, labels))]
        for problem in call(why_waiting, lab, sweeps):
            warn_user(problem)
        return sweeps

    def trust(self, *, undo: bool = False) -> None:
        """Lets the lab's projections, scorers and agents run as you."""
        set_trust(self._folder.location, undo=undo)

    def write_snapshot(
        self, snapshot: str, destination: str | os.PathLike[str], *, folder: SnapshotFolder = None
    ) -> None:
        """Writes a snapshot's files into a new or empty folder, and warns of any that it lacks.

        `snapshot` is an episode's id or STREAM:POSITION, with @N for one that is not the last.
        """
        check_name("snapshot", snapshot, is_required=True)
        path = user_path(destination)
        with deferred_warnings() as warn:
            wait_for(write_snapshot(Source(self._place), snapshot, path, folder, warn))

    def diff_snapshots(
        self, before: str, after: str, *, folder: SnapshotFolder = None
    ) -> list[Change]:
        """The files that differ between two snapshots."""
        check_name("before", before, is_required=True)
        check_name("after", after, is_required=True)
        with deferred_warnings() as warn:
            return wait_for(diff_snapshots(Source(self._place), before, after, folder, warn))

    def write_source(self, episode: str, destination: str | os.PathLike[str]) -> None:
        """Writes an episode's task, prompts, agent code and settings into a new or empty folder."""
        from scoreledger.api.sources import write_sources

        check_name("episode", episode, is_required=True)
        with deferred_warnings() as warn:
            wait_for(write_sources(Source(self._place), episode, user_path(destination), warn))

    def diff_source(self, a: str, b: str | None = None) -> "list[Difference]":
        """The files in which two episodes or arms differ, or a task's last two versions."""
        from scoreledger.api.sources import diff_sources

        check_name("a", a, is_required=True)
        check_name("b", b)
        with deferred_warnings() as warn:
            return wait_for(diff_sources(Source(self._place), a, b, warn))

    def status(self, sweep: str | None = None, *, episodes: bool = False) -> "DataFrame":
        """A row for each sweep, or for each episode of one `sweep` or of all."""
        from scoreledger.api.report_frames import as_frame
        from scoreledger.api.status import status

        check_name("sweep", sweep)
        return as_frame(status(self._location, sweep, episodes=episodes, warn=warn_user).rows)

    def report(
        self,
        sweep: str | None = None,
        *,
        tags: Mapping[str, Any] | None = None,
        by: Texts = (),
        reward: str | None = None,
        as_of: When = None,
        fail_under: float | None = None,
    ) -> "ReportFrames":
        """Scores of the episodes that have all these `tags`, grouped `by` further tags."""
        from scoreledger.api.report_frames import ReportFrames, as_frame, tag_filters
        from scoreledger.api.reports import parse_score, report

        check_name("sweep", sweep)
        only, by = tag_filters(tags), as_texts("by", by)
        found = report(self._location, sweep, only, by, reward=reward, as_of=as_of, warn=warn_user)
        gate = None if fail_under is None else found.gate(parse_score(fail_under, "fail_under"))
        frames = (as_frame(found.rows(kind)) for kind in ("episode", "headline", "models"))
        groups, headline, models = frames
        return ReportFrames(groups, headline, models, gate)

    def failures(
        self,
        sweep: str | None = None,
        *,
        category: str | None = None,
        reward: str | None = None,
        as_of: When = None,
    ) -> "FailureFrames":
        """Why episodes failed, and what to fix first."""
        from scoreledger.api.report_frames import FailureFrames, as_frame
        from scoreledger.api.reports import failures

        check_name("sweep", sweep)
        check_name("category", category)
        found = failures(
            self._location, sweep, category, reward=reward, as_of=as_of, warn=warn_user
        )
        return FailureFrames(as_frame(found.episodes), as_frame(found.categories))

    def review(
        self,
        name: str | None = None,
        *,
        model: str | None = None,
        rubric: str | os.PathLike[str] | None = None,
        max_cost_usd: float | None = None,
        price: tuple[float, float] | None = None,
        context: int | None = None,
        concurrent: int | None = None,
        reward: str | None = None,
    ) -> "ReviewFrames":
        """Signs of cheating in a sweep, an episode or all. A `model` reads the rewarded first."""
        from scoreledger.api.report_frames import ReviewFrames, as_frame
        from scoreledger.api.review.flags import review

        check_name("name", name)
        _check_concurrent(concurrent)
        found = review(self._location, name, reward=reward, as_of=None, warn=warn_user)
        if model is not None:
            from scoreledger.api.review.by_model import ReviewSettings, review_by_model

            if context is not None:
                check_range("context", context, 1000, 10**7)
            settings = ReviewSettings.of(model, rubric, max_cost_usd, price, context, concurrent)
            run = wait_for(review_by_model(self._folder, found, settings, lambda _: None))
            if why := run.why_unfinished:
                warn_user(why)
            found = review(self._location, name, reward=reward, as_of=None, warn=lambda _: None)
        return ReviewFrames(as_frame(found.flags), as_frame(found.episodes))

    def search(
        self,
        pattern: str,
        *,
        role: Texts = (),
        sweep: str | None = None,
        context: int = 1,
        fixed: bool = False,
        match_case: bool = False,
    ) -> "DataFrame":
        """A row for each message of a transcript that matches, with its neighbours."""
        from scoreledger.api.report_frames import as_frame
        from scoreledger.api.review.transcripts import MOST_CONTEXT, search

        check_name("pattern", pattern, is_required=True)
        check_name("sweep", sweep)
        check_range("context", context, 0, MOST_CONTEXT)
        found = search(
            open_database(self._location, warn=warn_user),
            pattern,
            name=sweep,
            roles=as_texts("role", role),
            context=context,
            is_fixed=fixed,
            match_case=match_case,
        )
        return as_frame(found.rows)

    def transcript(self, episode: str) -> "DataFrame":
        """The episode's rows of the table `transcripts`, in order."""
        from scoreledger.api.report_frames import as_frame
        from scoreledger.api.review.transcripts import transcript

        check_name("episode", episode, is_required=True)
        return as_frame(transcript(open_database(self._location, warn=warn_user), episode))

    def compare(
        self,
        a: str,
        b: str,
        *,
        as_harbor: bool = False,
        reward: str | None = None,
        as_of: When = None,
        fail_if_worse: float | None = None,
        on: str | None = None,
    ) -> "ComparisonFrames":
        """B against A, paired by task. Each is a sweep, arm, agent, model or NAME=VALUE, or
        several. `on` is a TABLE.COLUMN to compare in place of the reward."""
        from scoreledger.api.report_frames import ComparisonFrames, as_frame
        from scoreledger.api.reports import compare

        check_name("a", a, is_required=True)
        check_name("b", b, is_required=True)
        check_name("on", on)
        found = compare(
            self._location,
            a,
            b,
            as_harbor=as_harbor,
            fail_if_worse=fail_if_worse,
            on=on,
            reward=reward,
            as_of=as_of,
            warn=warn_user,
        )
        summary, tasks = as_frame(found.summary), as_frame(found.by_task)
        return ComparisonFrames(summary, tasks, found.warnings, found.gate)

    def df(
        self, kind: str | None = None, *, as_of: When = None, reward: str | None = None
    ) -> "DataFrame":
        """A row for each "episode", for each submission ("trace"), or by default for both."""
        from scoreledger.projections.results_frame import results_frame

        return results_frame(self._database_or_empty(as_of, reward), kind)

    def sql(
        self,
        query: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        as_of: When = None,
        reward: str | None = None,
    ) -> "DataFrame":
        """Runs a DuckDB query on the lab's tables. Nothing that it does changes the log."""
        database = self._database_or_empty(as_of, reward)
        return database.frame(database.ready_for(query), parameters)

    def events(self, episode: str | None = None) -> list[Event]:
        """The verified events of the lab, or of one episode, in order."""
        return wait_for(self._read_events(episode)) if self._exists() else []

    def model_call(self, episode: str, n: int, *, try_number: int | None = None) -> ModelCall:
        """The request and the reply of a row of `model_calls`, by default in the last try."""
        check_name("episode", episode, is_required=True)
        if not (isinstance(n, Integral) and isinstance(try_number, Integral | None)):
            raise InputError("n and try_number must be whole numbers")
        return wait_for(read_call(Source(self._place), episode, int(n), try_number))

    def key(self, *, rotate: bool = False, vkey: bool = False) -> str:
        """The lab's public key. With `rotate`, it is first replaced by a new one.

        With `vkey` it is in the form that a witness's operator needs.
        """
        if rotate:
            self.close()  # the judge must have left
        with deferred_warnings() as warn:
            return call(public_key, self._folder, warn, rotate=rotate, vkey=vkey)

    def checkpoint(self, *, timestamp: Texts = (), witness: Texts = ()) -> str:
        """A signed root of the log, to publish. The parties at these URLs give a receipt for it."""
        urls = as_texts("timestamp", timestamp), as_texts("witness", witness)
        with deferred_warnings() as warn:
            return call(publish_checkpoint, self._folder, warn, *urls)

    def register(
        self,
        file: str | os.PathLike[str],
        *,
        timestamp: Texts = (),
        witness: Texts = (),
        output: str | os.PathLike[str] | None = None,
        concurrent: int | None = None,
        max_retries: int | None = None,
        rules: str | os.PathLike[str] | None = None,
    ) -> "RegisterResult":
        """Logs a sweep file's plan with a receipt from the parties at these URLs. It runs nothing.

        `output` is the registration file. Give `sweep` the same file and `max_retries`.
        """
        from scoreledger.api.register import default_path, register
        from scoreledger.runner.receipts.parties import parse_parties

        parties = parse_parties(as_texts("timestamp", timestamp), as_texts("witness", witness))
        plan = self._plan_sweep(file, concurrent, max_retries, None)
        _check_plan(plan, rules, self._folder, is_about_to_run=False)
        path = default_path(user_path(file)) if output is None else user_path(output)
        with deferred_warnings() as warn:
            return wait_for(register(self._folder, plan, parties, path, warn))

    def verify(
        self,
        *,
        key: Given = None,
        checkpoint: Given = None,
        timestamp_root: TextsOrPaths = (),
        witness_key: TextsOrPaths = (),
        every_signature: bool = False,
    ) -> Verification:
        """Checks every hash, chain, rule and stored file, or raises VerificationError.

        The arguments are those that the caller trusts, each as text or as a file. A timestamp
        authority's root is always a file. `every_signature` also checks the signatures that a
        signed checkpoint covers.
        """
        trusted = _trusted_parties(timestamp_root, witness_key)
        return call(verify, open_source(self._location, key, checkpoint), trusted, every_signature)

    def audit(
        self,
        name: str | None = None,
        *,
        key: Given = None,
        checkpoint: Given = None,
        timestamp_root: TextsOrPaths = (),
        witness_key: TextsOrPaths = (),
        allow_network: bool = False,
        unsafe_no_sandbox: bool = False,
        replay: bool = False,
        task: Texts | os.PathLike[str] = (),
        sample: int | None = None,
        concurrent: int | None = None,
    ) -> "AuditResult":
        """Verifies, and recomputes the scores of a sweep, of an episode, or of all.

        With `replay`, agents run again on their logged replies: on your own `task` if you name it,
        and in only a random `sample` of the episodes if you give that number.
        """
        from scoreledger.api.audit import audit

        check_name("name", name)
        _check_concurrent(concurrent)
        return call(
            audit,
            open_source(self._location, key, checkpoint),
            name,
            trusted=_trusted_parties(timestamp_root, witness_key),
            allow_network=allow_network,
            unsafe_no_sandbox=unsafe_no_sandbox,
            replay=replay,
            tasks=[task] if isinstance(task, os.PathLike) else as_texts("task", task),
            sample=sample,
            concurrent=concurrent,
        )

    def check(
        self,
        rules: str | os.PathLike[str],
        *,
        sweep: str | None = None,
        key: Given = None,
        allow_network: bool = False,
    ) -> "CheckResult":
        """Checks it against a leaderboard's rules. The result is true only if all of them pass."""
        from scoreledger.api.leaderboard.check import check_submission
        from scoreledger.api.leaderboard.rules import Board

        check_name("sweep", sweep)
        with deferred_warnings() as warn:
            board = call(Board.read(rules).with_its_files, warn)
        return call(
            check_submission,
            self._location,
            board,
            sweep=sweep,
            key=key,
            allow_network=allow_network,
        )

    def dispute(
        self, episodes: Texts, *, reason: str, author: str | None = None, settle: bool = False
    ) -> list[str]:
        """Marks results as disputed. They still count. Gives the episodes' ids."""
        from scoreledger.api.corrections import dispute

        names = as_texts("episodes", episodes)
        return call(dispute, self._folder, names, reason=reason, author=author, settle=settle)

    def exclude(
        self, episodes: Texts, *, reason: str, author: str | None = None, undo: bool = False
    ) -> list[str]:
        """Takes results out of every mean. Gives the ids of the episodes that this changed."""
        from scoreledger.api.corrections import exclude

        names = as_texts("episodes", episodes)
        return call(exclude, self._folder, names, reason=reason, author=author, undo=undo).changed

    def disqualify(
        self, episodes: Texts, *, reason: str, author: str | None = None, undo: bool = False
    ) -> list[str]:
        """Counts results as failures. Gives the ids of the episodes that this changed."""
        from scoreledger.api.corrections import disqualify

        names, lab = as_texts("episodes", episodes), self._folder
        return call(disqualify, lab, names, reason=reason, author=author, undo=undo).changed

    def dismiss(
        self, flags: Texts, *, reason: str, author: str | None = None, undo: bool = False
    ) -> list[str]:
        """Closes flags, or all of an episode's. Gives the ids of the flags that this changed."""
        from scoreledger.api.review.flags import dismiss

        names, lab = as_texts("flags", flags), self._folder
        with deferred_warnings() as warn:
            return call(dismiss, lab, names, reason=reason, author=author, undo=undo, warn=warn)

    def regrade(
        self,
        names: Texts | None = None,
        *,
        task: str | os.PathLike[str],
        reason: str,
        author: str | None = None,
    ) -> "RegradeResult":
        """Scores sweeps or episodes again by a mended task: by default, all of that task's name."""
        from scoreledger.api.regrade import regrade

        lab, chosen = self._folder, as_names(names)
        with deferred_warnings() as warn:
            return call(regrade, lab, chosen, task=task, reason=reason, author=author, warn=warn)

    def redact(
        self,
        episode: str | None = None,
        *,
        submission: int | Iterable[int] = (),
        containing: Texts = (),
        secret: Texts = (),
        reason: str = "",
        author: str | None = None,
        dry_run: bool = False,
    ) -> "RedactResult":
        """Withholds an episode's submissions, or all that holds a text or a secret, for good."""
        from scoreledger.api.redact import redact

        check_name("episode", episode)
        numbers = list(submission) if isinstance(submission, Iterable) else [submission]
        if not all(isinstance(number, Integral) for number in numbers):
            raise InputError("submission must be a number, or a list of numbers")
        with deferred_warnings() as warn:
            return call(
                redact,
                self._folder,
                episode,
                submissions=numbers,
                containing=as_texts("containing", containing),
                secrets=as_texts("secret", secret),
                reason=reason,
                author=author,
                dry_run=dry_run,
                warn=warn,
            )

    def gc(
        self,
        names: Texts | None = None,
        *,
        keep_snapshots: bool = False,
        dry_run: bool = False,
        yes: bool = False,
    ) -> "GcResult":
        """Drops intermediate snapshots and removes redacted bytes, for good. So it needs `yes`."""
        from scoreledger.api.gc import gc

        if not (yes or dry_run):
            raise InputError("gc cannot be undone: give yes=True, or dry_run=True to see what goes")
        self.close()
        with deferred_warnings() as warn:
            return call(
                gc,
                self._folder,
                as_names(names),
                keep_snapshots=keep_snapshots,
                dry_run=dry_run,
                confirm=lambda: True,
                warn=warn,
            )

    def export(
        self,
        output: str | os.PathLike[str],
        names: Texts | None = None,
        *,
        to: Literal["bundle", "harbor", "parquet", "csv"] = "bundle",
        reveal: bool = False,
        backup: bool = False,
        projections: Texts = (),
        allow: Texts = (),
        reward: str | None = None,
        as_of: When = None,
    ) -> "ExportResult":
        """Writes sweeps or episodes, by default all. A secret raises SecretsFoundError."""
        from scoreledger.api.export import export

        with deferred_warnings() as warn:
            return call(
                export,
                self._location,
                user_path(output),
                as_names(names),
                to=to,
                reveal=reveal,
                backup=backup,
                projections=as_texts("projections", projections),
                allow=as_texts("allow", allow),
                reward=reward,
                as_of=as_of,
                warn=warn,
            )

    def import_results(
        self, path: str | os.PathLike[str], *, key: Given = None, checkpoint: Given = None
    ) -> "ImportResult":
        """Brings in another tool's results, or restores a backup into this new lab."""
        from scoreledger.api.import_results import import_results

        lab = self._folder
        with deferred_warnings() as warn:
            return call(import_results, lab, path, key=key, checkpoint=checkpoint, warn=warn)

    def close(self) -> None:
        """Lets the lab's server and judge leave now, and not a moment after their last use."""
        if not isinstance(self._place, Path):
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Lab({self._location!r})"

    @property
    def _location(self) -> str:
        return str(self._place) if isinstance(self._place, Path) else self._place.location

    @property
    def _folder(self) -> LabFolder:
        """For a bundle it raises InputError, which says that it can only be read."""
        return lab_at(self._place) if isinstance(self._place, Path) else self._place

    @cached_property
    def _session(self) -> SharedSession:
        return SharedSession(self._folder, self._pacing.concurrency)

    @cached_property
    def _default_executor(self) -> Executor:
        """Made on first use, since it loads Harbor."""
        return ExecutorChoice().executor()

    def _exists(self) -> bool:
        return isinstance(self._place, Path) or self._folder.exists()

    async def _plan_calls(self, calls: list[Mapping[str, Any]]) -> list[PlannedEpisode]:
        def prepare() -> list[PlannedEpisode]:
            planner = CallPlanner(self._executor or self._default_executor)
            episodes = [planner.episode(**arguments) for arguments in calls]
            check_machine(episodes)
            return episodes

        # It can take seconds, in which running episodes must still be served.
        return await asyncio.to_thread(prepare)

    def _plan_sweep(
        self,
        file: str | os.PathLike[str],
        concurrent: int | None,
        max_retries: int | None,
        cap_usd: float | None,
    ) -> Plan:
        _check_concurrent(concurrent)
        if max_retries is not None:
            check_range("max_retries", max_retries, 0, MAX_RETRIES)
        path, chosen = user_path(file), self._executor or ExecutorChoice()
        return plan_sweep(
            path, chosen, concurrent=concurrent, max_retries=max_retries, cap_usd=cap_usd
        )

    async def _run_episodes(self, name: str, episodes: list[PlannedEpisode]) -> list[Row]:
        """Gives a row for each. One that is asked for twice runs once."""
        if not episodes:
            return []
        plan = make_plan(name, episodes, self._retry, self._pacing)
        # A row's own id may differ from these, once it is salted.
        ids = [episode.spec.id for episode in plan.episodes]
        rows = dict(zip(ids, await self._run_plan(plan), strict=True))
        return [rows[episode.spec.id] for episode in episodes]

    async def _run_plan(self, plan: Plan) -> list[Row]:
        async with self._session.use() as (session, shared_slots):
            slots = None if plan.stated_concurrency else shared_slots
            run = await run_plan(session, plan, _WarningObserver(), slots)
        return list(map(as_row, run.results))

    def _database_or_empty(self, as_of: When, reward: str | None) -> "Database":
        from scoreledger.projections.database import Database

        if not self._exists():
            return Database.empty()
        return open_database(self._location, as_of, reward=reward, warn=warn_user)

    async def _read_events(self, episode: str | None) -> list[Event]:
        events: list[Event] = []
        source = Source(self._place)
        if episode is None:
            reading = source.replay(lambda _, event, __: events.append(event))
        else:
            reading = replay_episode(source, episode, events.append)
        async with reading as replay:
            for event in events:
                for ref in event.payloads.keys() & replay.state.redacted.keys():
                    del event.payloads[ref]
        return events


class Stream:
    """Running it again resumes. Appended tasks continue it; an edited one reruns from there."""

    def __init__(self, name: str, tasks: Iterable[str | os.PathLike[str]]) -> None:
        self.name = name
        self.tasks = list(tasks)
        if isinstance(tasks, str) or not self.tasks:
            raise InputError("a stream needs a list of at least one task")

    async def run(
        self,
        lab: Lab,
        agent: Mapping[str, Any],
        *,
        tags: Mapping[str, Any] | None = None,
        budget: BudgetLike = None,
        **overrides: Any,
    ) -> list[Row]:
        """Gives a row for each step. The budget is each step's own."""
        shared = {"agent": agent, "tags": tags, "budget": budget, **overrides}
        steps = await lab._plan_calls([shared | {"task": task} for task in self.tasks])
        return await lab._run_episodes(self.name, as_stream(self.name, steps))


class _WarningObserver(RunObserver):
    def warn(self, text: str) -> None:
        warn_user(text)


def _check_plan(
    plan: Plan, rules: str | os.PathLike[str] | None, lab: LabFolder, *, is_about_to_run: bool
) -> None:
    if rules is not None:
        from scoreledger.api.leaderboard.plan import check_plan

        wait_for(check_plan(plan, rules, lab, is_about_to_run=is_about_to_run))


def _trusted_parties(timestamp_root: TextsOrPaths, witness_key: TextsOrPaths) -> TrustedParties:
    roots = as_texts_or_paths("timestamp_root", timestamp_root)
    return TrustedParties.load(roots, as_texts_or_paths("witness_key", witness_key))


def _check_concurrent(value: object) -> None:
    if value is not None:
        check_range("concurrent", value, 1, MAX_CONCURRENCY)
