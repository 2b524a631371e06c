"""Audits each grading of an episode: the first of every try, and every regrade."""

import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from scoreledger.errors import RedactedError
from scoreledger.judge import outcomes
from scoreledger.judge.audit.findings import (
    PROVING,
    Comparison,
    Finding,
    Grading,
    agrees,
    compare,
    runtime_difference,
    unscored,
)
from scoreledger.judge.audit.sandboxes import AuditSandboxes, Runtime, RuntimeUnavailableError
from scoreledger.judge.logged_submissions import History, LoggedScore, LoggedSubmission
from scoreledger.judge.scoring.scorer import Judgement, open_scorer
from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import OUTAGES
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.file_names import encode_name
from scoreledger.ledger.trees.task_from_trees import TaskFiles, open_digest

UNFINISHED = "its episode is not finished"
WITHHELD = "its hidden data is withheld"
LACKS_FILES = "some of the task's files were redacted"

# Runs a task's own verifier again, and compares that with the logged rewards.
type Reverify = Callable[[Try, ev.TaskVersion, ev.Grade], Awaitable[Comparison]]
# Says how the logged rules differ from those in the task's own files.
type CheckRules = Callable[[ev.TaskVersion], Awaitable[str | None]]
type _Pair = tuple[LoggedSubmission, LoggedScore]  # with the score that is to be checked


class Auditor:
    def __init__(
        self,
        replay: Replay,
        history: History,
        sandboxes: AuditSandboxes,
        reverify: Reverify,
        check_rules: CheckRules,
    ) -> None:
        self._replay = replay
        self._history = history
        self._sandboxes = sandboxes
        self._reverify = reverify
        # These three are the same for all attempts at a task, and read all of its files.
        self._check_rules = _cached_by_task(check_rules)
        self._open_digest = _cached_by_task(self._read_open_digest)
        self._changed_files = _cached_by_task(self._compare_files)

    async def audit(self, episode_id: str) -> list[Grading]:
        gradings, episode = [], self._replay.state.episodes[episode_id]
        for one in episode.tries:
            history = self._history.of_try(one)
            sent = self._history.submissions(self._replay.state, one)
            first = [(each, each.verdict) for each in sent if each.verdict]
            passes: list[tuple[ev.TaskVersion, ev.Grade | None, list[_Pair]]]
            passes = [(one.spec, one.grade if one.seal else None, first)]
            for regrading, scores in zip(one.regradings, history.regraded, strict=True):
                passes.append((regrading.start, regrading.grade, list(zip(sent, scores))))  # noqa: B905
            for number, (task, grade, pairs) in enumerate(passes):
                grading = Grading(one, task, number, await self._open_digest(task), grade=grade)
                gradings.append(grading)
                if number:
                    grading.changed = await self._changed_files(one.spec, task)
                comparison = await self._audit_grading(grading, grade, pairs)
                if grade and comparison:
                    if one is not episode.current and _is_blank(one, grade):
                        comparison = Comparison("matches", note="it has none, and was tried again")
                    is_anchored = self._is_anchored(history.grades[number])
                    grading.findings.append(
                        Finding(True, grade.submission, None, grade.reward, comparison, is_anchored)
                    )
                elif not number:  # a regrade that was cut off changes nothing
                    grading.findings.append(unscored(UNFINISHED))
        return gradings

    async def doubt_other_rules(self, grading: Grading) -> None:
        """For a verifier's reward, once it has been confirmed."""
        found = grading.reward
        is_confirmed = found and found.result in PROVING and grading.of.spec.evidence == "reported"
        if found and is_confirmed and (difference := await self._check_rules(grading.task)):
            grading.reward = found._replace(result="not recomputed", note=difference)

    async def _read_open_digest(self, task: ev.TaskVersion) -> str | None:
        if task.hidden_tree:
            with suppress(RedactedError):
                return await open_digest(task, self._replay.blobs, self._replay.hidden)
        return None

    async def _compare_files(self, *versions: ev.TaskVersion) -> list[str]:
        """So that a regrade on other seeds cannot pass off an edited engine."""
        is_withheld = any([await self._replay.withholds(one.hidden_tree) for one in versions])
        try:
            old, new = [await (await self._files(one, is_withheld)).hashes() for one in versions]
        except RedactedError:
            return []
        return sorted({path for path, _ in old.items() ^ new.items()})

    async def _files(self, task: ev.TaskVersion, is_withheld: bool) -> TaskFiles:
        replay = self._replay
        return await TaskFiles.of(task, replay.blobs, replay.hidden, with_hidden=not is_withheld)

    async def _audit_grading(
        self, grading: Grading, grade: ev.Grade | None, pairs: list[_Pair]
    ) -> Comparison | None:
        """Notes the submissions' findings, and returns that of the grade."""
        one, rules = grading.of, grading.task.rules
        evidence = one.spec.evidence
        if one.reported_points and not grading.regrade and evidence in ("judged", "reported"):
            said = f"the task's own judge scored {one.reported_points:,} along the way"
            grading.findings.append(
                Finding(False, None, None, None, Comparison("reported", note=said), False)
            )
        if evidence == "reported":
            return await self._reverify(one, grading.task, grade) if grade else None
        if evidence != "judged":
            return Comparison(evidence)
        if rules is None:
            return Comparison("mismatch", note="it is logged as judged, and has no scorer")
        runtime = (grade and grade.runtime) or " ".join(rules.packages)
        difference = await self._check_rules(grading.task)
        if difference:
            found = _not_recomputed(difference, pairs)
        else:
            found = await self._recompute(grading, rules, rules.scorer, runtime, pairs)
        verdicts = [
            Finding(False, sent.n, sent.t, verdict.score, comparison, self._is_anchored(verdict))
            for (sent, verdict), comparison in zip(pairs, found, strict=True)
        ]
        grading.findings += verdicts
        if grade is None:
            return None
        if difference:
            return Comparison("not recomputed", note=difference)
        if wrong := _wrong_success(grading, grade):
            return Comparison("mismatch", note=wrong)
        if grade.submission is None:
            return _check_empty_grade(one, grade, rules)
        sent, verdict = pairs[grade.submission]
        if rules.final_scorer and verdict.score is not None:
            last = [(sent, self._history.of_try(one).grades[grading.regrade])]
            return (await self._recompute(grading, rules, rules.final_scorer, runtime, last))[0]
        if grade.valid != verdict.valid:
            return Comparison("mismatch", note="only one of it and its verdict is logged as valid")
        return _check_reward(verdicts, grade.reward, rules)

    async def _recompute(
        self, grading: Grading, rules: Rules, script: str, runtime: str, pairs: Sequence[_Pair]
    ) -> list[Comparison]:
        """Scores with this machine's Python, and if that disagrees, with the judge's."""
        is_withheld = await self._replay.withholds(grading.task.hidden_tree)
        if not rules.recomputable:
            return _not_recomputed("its task declares that it is not recomputable", pairs)
        if is_withheld and script == rules.final_scorer:
            return _not_recomputed(WITHHELD, pairs)
        try:
            files = await self._files(grading.task, is_withheld)
            with suppress(KeyError):
                grading.scorers[script] = await files.hash_of(files.entries[encode_name(script)])
            # A scorer that lacks some of its test cases may well give the score that was forged.
            # Where only the final scorer is known to lack them, the reward is unproved anyway.
            is_partial = files.redacted or (is_withheld and not rules.final_scorer)
            excuse = WITHHELD if is_withheld and (is_partial or rules.has_hidden_data) else None
            excuse = excuse or (LACKS_FILES if files.redacted else None)
            if not pairs:
                return []
            run = partial(self._run_scorer, grading, files, script, runtime, excuse, pairs)
            found, is_other_runtime = await run(None)
            if excuse and is_partial:
                return [Comparison("not recomputed", one.recomputed, excuse) for one in found]
            if excuse or not is_other_runtime or {one.result for one in found} == {"matches"}:
                return found
            try:
                again, _ = await run(Runtime.parse(runtime, rules))
            except RuntimeUnavailableError as error:
                return [_with_note(one, f"{one.note}; {error}") for one in found]
            return list(map(_on_both_runtimes, found, again))
        except RedactedError as error:
            return _not_recomputed(str(error), pairs)

    async def _run_scorer(
        self,
        grading: Grading,
        files: TaskFiles,
        script: str,
        logged_runtime: str,
        excuse: str | None,
        pairs: Sequence[_Pair],
        runtime: Runtime | None,
    ) -> tuple[list[Comparison], bool]:
        """Also says whether the runtime differed from the logged one."""
        rules, found = grading.task.rules, []
        assert rules is not None
        with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
            isolation, folder = grading.of.spec.isolation, Path(scratch, "scorer")
            sandbox = await self._sandboxes.sandbox_for(isolation, folder, rules, runtime)
            async with open_scorer(files, sandbox, script, Path(scratch, "log")) as scorer:
                if scorer.obstacle:
                    why = scorer.obstacle.partition("\n")[0]
                    return _not_recomputed(f"its scorer cannot start: {why}", pairs), False
                difference = runtime_difference(logged_runtime, scorer.runtime)
                for sent, verdict in pairs:
                    try:
                        content = await self._content(sent)
                    except RedactedError as error:
                        found.append(Comparison("not recomputed", note=str(error)))
                        continue
                    judgement = await scorer.judge(content)
                    one = compare(verdict, judgement, rules.audit_tolerance, excuse or difference)
                    found.append(one._replace(runtime=scorer.runtime) if runtime else one)
        return found, difference is not None

    async def _content(self, sent: LoggedSubmission) -> bytes:
        get = self._replay.blobs.get_submission
        is_redacted = sent.ref in self._replay.state.redacted
        return await (get(sent.ref) if is_redacted else self._history.content(sent, get))

    def _is_anchored(self, score: LoggedScore) -> bool:
        return score.chain_index < self._replay.anchored.get(score.chain, 0)


def _cached_by_task[T](compute: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    """Not by digest: a forged episode could claim an honest one's, with other rules or files."""
    results: dict[bytes, T] = {}

    def without_attempt(task: ev.TaskVersion) -> ev.TaskVersion:
        if isinstance(task, ev.Regrade):
            return replace(task, request="")
        return replace(task, id="", attempt=0, key=None, tags={})

    async def cached(*tasks: ev.TaskVersion) -> T:
        if (key := msgspec.json.encode(list(map(without_attempt, tasks)))) not in results:
            results[key] = await compute(*tasks)
        return results[key]

    return cached


def _not_recomputed(why: str, pairs: Sequence[_Pair]) -> list[Comparison]:
    return [Comparison("not recomputed", note=why)] * len(pairs)


def _with_note(found: Comparison, note: str) -> Comparison:
    return found if found.result == "matches" else found._replace(note=note)


def _on_both_runtimes(ours: Comparison, logged: Comparison) -> Comparison:
    """The publisher names the runtime, and could name one on which the scorer fails."""
    hides_a_score = logged.recomputed is None and ours.recomputed is not None
    return ours if ours.result == "matches" or hides_a_score else logged


def _is_blank(ended: Try, grade: ev.Grade) -> bool:
    assert ended.ending is not None
    return grade.reward is None and grade.submission is None and not ended.ending.rewards


def _check_empty_grade(ended: Try, grade: ev.Grade, rules: Rules) -> Comparison:
    assert ended.ending is not None
    if (cause := ended.ending.cause) in OUTAGES and grade.reward is None:
        why = f"it has no score, since by the judge's word its {cause} failed"
        return Comparison("not recomputed", note=why)
    due = outcomes.without_submissions(cause, rules)
    is_right = (grade.reward, grade.valid) == (due.score, due.valid)
    return Comparison("matches" if is_right else "mismatch", due.score, "nothing was submitted")


def _wrong_success(grading: Grading, grade: ev.Grade) -> str | None:
    """Pass rates go by the logged category, which the fold does not check."""
    ended = grading.of
    assert ended.ending and ended.seal
    if grade.reward == 0 and not grade.valid:  # the tables count it as a failure in any case
        return None
    _, due = outcomes.classify(
        ended.ending.cause,
        Judgement(grade.reward, grade.valid, grade.error, ev.Notes()),
        ended,
        grading.task.rules,
        is_judged=True,
        rewards={},
    )
    logged = grade.category if isinstance(grade, ev.RegradeGraded) else ended.seal.category
    if logged is None and due is not None:
        return "it is logged as a success, which by its task's rules it is not"
    return None


def _check_reward(submissions: list[Finding], logged: float | None, rules: Rules) -> Comparison:
    """A wrong verdict may also have made the wrong submission count."""

    def score(finding: Finding) -> float | None:
        is_unknown = finding.comparison.result == "not recomputed"
        return finding.logged if is_unknown else finding.comparison.recomputed

    scored = [one for one in submissions if score(one) is not None and rules.counts == "best"]
    counted = max(scored, key=lambda one: score(one) or 0.0, default=submissions[-1])
    if counted.comparison.result == "not recomputed":
        return counted.comparison
    if agrees(logged, score(counted), rules.audit_tolerance):
        return Comparison("matches", score(counted))
    return Comparison("mismatch", score(counted), f"by submission {counted.n}")
