"""Audits each grading of an episode: the first of every try, and every regrade."""

import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from scoreledger.judge.audit.containment import Containment
from scoreledger.judge.audit.findings import (
    Comparison,
    Finding,
    Grading,
    agrees,
    compare,
    runtime_difference,
)
from scoreledger.judge.bench import scorer_on
from scoreledger.judge.history import History, Mark, Sent
from scoreledger.ledger import events as ev
from scoreledger.ledger.errors import RedactedError
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replayed import Replay
from scoreledger.ledger.spec import Rules
from scoreledger.ledger.trees.manifest import encode_name
from scoreledger.ledger.trees.tasks import TaskFiles

WITHHELD = "its hidden data is withheld"
LACKS_FILES = "some of the task's files were redacted"

# Runs a task's own verifier again, and compares that with the logged reward.
type Reverify = Callable[[Try, ev.TaskVersion, float | None], Awaitable[Comparison]]
type _Pair = tuple[Sent, Mark]


class Auditor:
    def __init__(
        self, replay: Replay, history: History, containment: Containment, reverify: Reverify
    ) -> None:
        self._replay = replay
        self._history = history
        self._containment = containment
        self._reverify = reverify

    async def audit(self, episode_id: str) -> list[Grading]:
        gradings = []
        for one in self._replay.state.episodes[episode_id].tries:
            past, sent = self._history.past(one), self._history.submissions(self._replay.state, one)
            passes: list[tuple[ev.TaskVersion, ev.Grade | None, list[_Pair]]] = [
                (one.spec, one.grade, [(each, each.mark) for each in sent if each.mark])
            ]
            for regrading, marks in zip(one.regradings, past.regraded, strict=True):
                passes.append((regrading.start, regrading.grade, list(zip(sent, marks))))  # noqa: B905
            for number, (task, grade, pairs) in enumerate(passes):
                gradings.append(grading := Grading(one, task, number))
                if number:
                    grading.changed = await self._changed_files(one.spec, task)
                comparison = await self._audit(grading, grade, pairs)
                if grade and comparison:
                    is_anchored = self._is_anchored(past.grades[number])
                    grading.findings.append(
                        Finding(True, grade.submission, None, grade.reward, comparison, is_anchored)
                    )
        return gradings

    async def _changed_files(self, *versions: ev.TaskVersion) -> list[str]:
        """So that a regrade on other seeds cannot pass off an edited engine."""
        replay, hashes = self._replay, []
        with_hidden = not any([await replay.withholds(one.hidden_tree) for one in versions])
        try:
            for one in versions:
                files = await TaskFiles.of(
                    one, replay.blobs, replay.hidden, with_hidden=with_hidden
                )
                hashes.append(set((await files.hashes()).items()))
        except RedactedError:
            return []
        return sorted({path for path, _ in hashes[0] ^ hashes[1]})

    async def _audit(
        self, grading: Grading, grade: ev.Grade | None, pairs: list[_Pair]
    ) -> Comparison | None:
        """Notes the submissions' findings, and gives that of the grade."""
        evidence, rules = grading.of.spec.evidence, grading.task.rules
        if evidence == "reported":
            return await self._reverify(grading.of, grading.task, grade.reward) if grade else None
        if evidence != "judged":
            return Comparison(evidence)
        if rules is None:
            return Comparison("mismatch", note="it is logged as judged, and has no scorer")
        runtime = (grade and grade.runtime) or " ".join(rules.packages)
        found = await self._score(grading, rules, rules.scorer, runtime, pairs)
        grading.findings += [
            Finding(False, sent.n, sent.t, mark.score, comparison, self._is_anchored(mark))
            for (sent, mark), comparison in zip(pairs, found, strict=True)
        ]
        if grade is None:
            return None
        if grade.submission is None:
            return Comparison("matches", grade.reward, "nothing was submitted")
        sent, mark = pairs[grade.submission]
        if rules.final_scorer is None or mark.score is None:
            return _reward_from(grading.findings, grade.reward, rules)
        final = self._history.past(grading.of).grades[grading.regrade]
        return (await self._score(grading, rules, rules.final_scorer, runtime, [(sent, final)]))[0]

    async def _score(
        self, grading: Grading, rules: Rules, script: str, runtime: str, pairs: Sequence[_Pair]
    ) -> list[Comparison]:
        replay, task = self._replay, grading.task
        is_withheld = await replay.withholds(task.hidden_tree)
        if not rules.recomputable:
            return _not_recomputed("its task declares that it is not recomputable", pairs)
        if is_withheld and script == rules.final_scorer:
            return _not_recomputed(WITHHELD, pairs)
        try:
            files = await TaskFiles.of(
                task, replay.blobs, replay.hidden, with_hidden=not is_withheld
            )
            with suppress(KeyError):
                grading.scorers[script] = await files.hash_of(files.entries[encode_name(script)])
            excuse = WITHHELD if is_withheld and rules.has_hidden_data else None
            excuse = excuse or (LACKS_FILES if files.redacted else None)
            return await self._run(grading, files, script, runtime, excuse, pairs) if pairs else []
        except RedactedError as error:
            return _not_recomputed(str(error), pairs)

    async def _run(
        self,
        grading: Grading,
        files: TaskFiles,
        script: str,
        runtime: str,
        excuse: str | None,
        pairs: Sequence[_Pair],
    ) -> list[Comparison]:
        rules, found = grading.task.rules, []
        assert rules is not None
        with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
            cell = self._containment.cell(grading.of.spec.isolation, Path(scratch, "cell"), rules)
            async with scorer_on(files, cell, script, Path(scratch, "log")) as scorer:
                if scorer.obstacle:
                    why = scorer.obstacle.partition("\n")[0]
                    return _not_recomputed(f"its scorer cannot start: {why}", pairs)
                excuse = excuse or runtime_difference(runtime, scorer.runtime)
                for sent, mark in pairs:
                    try:
                        content = await self._content(sent)
                    except RedactedError as error:
                        found.append(Comparison("not recomputed", note=str(error)))
                    else:
                        judgement = await scorer.judge(content)
                        found.append(compare(mark, judgement, rules.audit_tolerance, excuse))
        return found

    async def _content(self, sent: Sent) -> bytes:
        get = self._replay.blobs.get_submission
        is_redacted = sent.ref in self._replay.state.redacted
        return await (get(sent.ref) if is_redacted else self._history.content(sent, get))

    def _is_anchored(self, mark: Mark) -> bool:
        return mark.chain_index < self._replay.anchored.get(mark.chain, 0)


def _not_recomputed(why: str, pairs: Sequence[_Pair]) -> list[Comparison]:
    return [Comparison("not recomputed", note=why)] * len(pairs)


def _reward_from(submissions: list[Finding], logged: float | None, rules: Rules) -> Comparison:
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
