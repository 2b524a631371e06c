"""Gives each submission its verdict, and an ended try its grade and seal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from scoreledger.judge.case import Case
from scoreledger.judge.cells import cell_for
from scoreledger.judge.scorer import Judgement, Scorer
from scoreledger.judge.transcript import Entry
from scoreledger.ledger import commit_points
from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import OUTAGES, failure_category
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.ledger.trees.restore import restore_tree

_PASS_MARK = 1.0  # of a task that has only a Harbor verifier


class Grader:
    """It needs no runner: whatever the log shows to be owed, it does."""

    def __init__(self, case: Case, folder: LabFolder) -> None:
        self._case = case
        self._scratch = folder.scorers / case.id
        self._scorer_log = folder.logs(case.id) / "scorer.log"
        self._lab = folder.root
        self._runtime: str | None = None
        self._news = asyncio.Event()
        self._verdicts: dict[int, asyncio.Event] = {}
        self._sealed = asyncio.Event()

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

    async def verdict_given(self, entry: Entry) -> None:
        if entry.verdict is None:
            await self._verdicts.setdefault(entry.n, asyncio.Event()).wait()

    async def sealed(self) -> None:
        current = self._case.episode.current
        while current.seal is None:
            self._sealed.clear()
            await self._sealed.wait()

    async def work(self) -> None:
        await self._case.load()
        while self.has_work:
            current = self._case.episode.current
            if current.spec.rules and current.spec.evidence == "judged":
                async with self._scorer(current.spec.rules.scorer) as scorer:
                    await self._give_verdicts(scorer)
            if current.ending and not (current.unscored or current.owes_artifact):
                self._seal(await self._final_judgement())
                await self._case.flush()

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
        threshold = spec.rules.success_threshold if spec.rules else _PASS_MARK
        succeeded = final.score is not None and (
            final.valid if threshold is None else final.score >= threshold
        )
        was_graded = counted is not None if is_judged else ending.cause not in OUTAGES
        scorer_failed = was_graded and final.score is None
        category = failure_category(
            ending.cause,
            succeeded=succeeded,
            scorer_failed=scorer_failed,
            submitted=counted is not None or not is_judged,
            any_valid=current.any_valid or final.valid,
        )
        cause = "verifier" if scorer_failed and ending.cause not in OUTAGES else ending.cause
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
            score, valid, error, notes = await scorer.judge(await self._case.content(entry))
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
            reward = current.ending.reward
            is_open_ended = rules is not None and rules.success_threshold is None
            valid = reward is not None and not (is_open_ended and reward == 0)
            return Judgement(reward, valid, None, ev.Notes())
        if counted is None:
            reward = None if current.ending.cause in OUTAGES else 0.0
            return Judgement(reward, False, None, ev.Notes("no submissions"))
        entry = self._case.transcript.entries[counted.n]
        if rules.final_scorer is None or counted.score is None:
            return Judgement(counted.score, counted.valid, None, entry.notes or ev.Notes())
        # A fresh process and fresh files: nothing that a submission did to the scorer carries over.
        async with self._scorer(rules.final_scorer) as scorer:
            final = await scorer.judge(await self._case.content(entry))
        commit_points.reached("final.scored")
        return final

    @asynccontextmanager
    async def _scorer(self, script: str) -> AsyncIterator[Scorer]:
        spec = self._case.episode.current.spec
        assert spec.rules is not None
        hidden = BlobStore(self._case.log.link, names.HIDDEN)
        task = self._scratch / "task"
        try:
            await restore_tree(spec.public_tree, self._case.blobs.get, task)
            await restore_tree(spec.private_tree, hidden.get, task)
            await restore_tree(spec.hidden_tree, hidden.get, task)
            cell = cell_for(spec.isolation, self._scratch, spec.rules, self._lab)
            async with Scorer(cell, script, spec.rules, self._scorer_log) as scorer:
                self._runtime = cell.runtime()
                yield scorer
        finally:
            remove_folder(self._scratch)
