"""Chooses the episodes of a regrade, has each graded again, and prints what changed."""

import asyncio
from collections import Counter

from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import show
from scoreledger.cli.render.output import say
from scoreledger.cli.statement import Statement
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import lacks_primary
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episodes, short
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replay import Replay
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.trees.task_files import TaskFiles
from scoreledger.projections.rows import Rows
from scoreledger.runner.harbor.host import regrade as harbor
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.planning.log_plan import salt_tasks, store_task
from scoreledger.runner.tasks.task import Task
from scoreledger.text import counted, listed, number

_UP_TO_DATE = "this version of the task has regraded already"

type _Change = tuple[str, str, float | None, float | None]  # episode, task, grade before and after


def regrade_episodes(
    lab: str, names: list[str], task: Task, said: Statement, output: Format
) -> bool:
    """Whether each of them got a grade."""
    folder = lab_at(lab)
    folder.must_exist()
    rows: list[_Change] = []
    try:
        with services_for(folder):
            refused = asyncio.run(_regrade_all(folder, names, task, said, rows))
    except KeyboardInterrupt:
        say(f"stopped after {counted(len(rows), 'episode')}: run this again for the rest")
        raise
    for_people = Rows(
        ("episode", "task", "was", "now"),
        [(short(id_), name, number(old), number(new)) for id_, name, old, new in rows],
    )
    if rows or output != Format.TABLE:
        columns = ("episode_id", "task", "grade_before", "grade_after")
        show(Rows(columns, rows), output, for_people=for_people)
    return not refused and all(new is not None or not task.rules for *_, new in rows)


async def _regrade_all(
    folder: LabFolder, names: list[str], task: Task, said: Statement, rows: list[_Change]
) -> int:
    """Adds to `rows` as it goes, and gives the number of episodes that it had to leave."""
    async with replay_lab(folder) as replay, open_session(folder) as session:
        task = (await salt_tasks(session, [task])).get(task, task)
        if not (chosen := _due(replay.state, names, task)):
            return 0
        trees = await store_task(session, task, Mask(), sets_up_sandboxes=task.rules is None)
        if task.rules and any(one.spec.public_tree != trees["public_tree"] for one in chosen):
            say(f"warning: the instruction or public files of {task.name} are not what agents saw")
        for done, ended in enumerate(chosen, start=1):
            request, author, reason = said.fields()
            start = ev.Regrade(
                request,
                author,
                reason,
                task_digest=task.digest,
                hidden_digest=task.hidden_digest,
                rules=task.rules,
                **trees,
            )
            episode = f"episode {short(ended.spec.id)}"
            try:
                again = p.Ending("completed") if task.rules else await _verify(replay, ended, start)
                outcome = await session.judge.ask(
                    p.Regrade(ended.spec.id, start, again.reward, again.rewards)
                )
            except InputError as error:
                say(f"{episode} keeps its grade: {error}")
                continue
            assert isinstance(outcome, p.Outcome)
            rows.append((ended.spec.id, ended.spec.task, ended.latest_reward, outcome.graded))
            if len(chosen) > 1:
                say(f"{episode} is regraded [{done}/{len(chosen)}]")
        await session.judge.ask(p.Settle(None))
    return len(chosen) - len(rows)


async def _verify(replay: Replay, ended: Try, start: ev.Regrade) -> p.Ending:
    files = await TaskFiles.of(start, replay.blobs, replay.hidden)
    if not await harbor.has_separate_verifier(files):
        raise InputError(
            "without a scorer, only a separate verifier can grade again, from the artifacts that "
            'were kept: set environment_mode = "separate" under [verifier] in task.toml'
        )
    again = await harbor.verify_again(replay, ended, files, harbor.VerifierAccess(as_logged=True))
    if again.reward is None and not lacks_primary(again.rewards):
        raise InputError(f"the verifier gave no reward ({again.detail})")
    return again


def _due(state: LabState, names: list[str], task: Task) -> list[Try]:
    named = list(dict.fromkeys(id_ for name in names for id_ in find_episodes(state, name)))
    tasks = sorted({state.specs[id_].task for id_ in named or state.specs})
    due, skipped = [], Counter[str]()
    if not named or len(tasks) > 1:
        alike = [id_ for id_ in named or state.specs if state.specs[id_].task == task.name]
        if not alike:
            raise InputError(
                f"none of the tasks {listed(tasks)} is named {task.name}: give the mended task's "
                "folder its old name, or name episodes of one task"
            )
        skipped["were of other tasks"], named = max(len(named) - len(alike), 0), alike
    if named and all(state.specs[id_].evidence == "imported" for id_ in named):
        raise InputError(
            "an imported episode cannot be regraded, since the lab lacks what its agent left: "
            "run the task again, or `scoreledger exclude` the episode"
        )
    for episode in map(state.episodes.__getitem__, named):
        if why := "had not finished" if not episode.is_sealed else _why_not(episode.current, task):
            skipped[why] += 1
        else:
            due.append(episode.current)
    if not due and not skipped[_UP_TO_DATE]:
        whys = (f"{counted(count, 'episode')} {why}" for why, count in (+skipped).items())
        raise InputError(
            f"nothing was regraded, since {listed(list(whys))}: name finished episodes whose "
            f"scores {task.name} can give"
        )
    for why, count in (+skipped).items():
        say(f"skipped {counted(count, 'episode')} that {why}")
    if task.rules and any(one.spec.isolation != "docker" for one in due):
        task.check_scorer_packages()
    return due


def _why_not(ended: Try, task: Task) -> str | None:
    evidence, last = ended.spec.evidence, ended.regraded
    if evidence != ("judged" if task.rules else "reported"):
        return f"had {evidence} scores, which {task.name} cannot give"
    if last and last.start.task_digest == task.digest and ended.latest_reward is not None:
        return _UP_TO_DATE
    return None
