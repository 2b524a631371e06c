"""The episodes that check a task, and how they ended."""

import asyncio
import dataclasses
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.source import Source
from scoreledger.ledger.spec import Pacing, RetryPolicy
from scoreledger.projections.database import Database
from scoreledger.runner.budget import Budget
from scoreledger.runner.executors.base import Executor
from scoreledger.runner.harbor.task_copy import folder_name
from scoreledger.runner.plan import MAX_EPISODES, Job, make_job, make_plan
from scoreledger.runner.plan_logging import log_plan
from scoreledger.runner.progress import Progress
from scoreledger.runner.scheduler import Scheduler
from scoreledger.runner.session import open_session
from scoreledger.runner.task.folder import Task, load_task

_SOLUTION = re.compile(r"((?:steps/[^/]+/)?)(solution/.*|instruction\.md)")


class Ended(NamedTuple):
    reward: float | None
    cause: str
    reason: str
    detail: str

    @property
    def why(self) -> str:
        """As a remark after the score."""
        cause = "" if self.cause == "completed" else self.cause
        said = ": ".join(filter(None, (cause, _gist(self.detail) or self.reason)))
        return said and f" ({said})"


def _gist(output: str) -> str:
    """Of a traceback, the last place and the error."""
    if places := re.findall(r'File "([^"]*)", (line \d+)', output):
        own = [place for place in places if re.search(r"(^|/)(tests|solution)/", place[0])]
        path, line = (own or places)[-1]
        return f"{Path(path).name}, {line}: {output.strip().splitlines()[-1]}"
    return output


def has_reference(task: Task) -> bool:
    return any(re.fullmatch(r"(steps/[^/]+/)?solution/solve\.sh", path) for path in task.hashes)


def oracle_job(executor: Executor, task: Task, tags: Mapping[str, Any], attempt: int = 0) -> Job:
    config = {"name": "oracle"}
    if executor.isolation == "none":
        script = shlex.quote(str(task.folder / "solution" / "solve.sh"))
        config["command"] = f'cd "$SCORELEDGER_WORK_DIR" && bash {script}'
    return make_job(executor, task, executor.describe(config, Path.cwd()), Budget(), tags, attempt)


def with_script(task: Task, label: str, script: bytes, scratch: Path) -> Task:
    """The task with another solution, which the oracle will run as an agent might."""
    folder = Path(tempfile.mkdtemp(dir=scratch), folder_name(f"{task.name}-{label}")[:100])
    solutions = {folder / "solution"}
    for path in task.hashes:
        if found := _SOLUTION.fullmatch(path):
            solutions.add(folder / found[1] / "solution")
        if not (found and found[2].startswith("solution/")) or task.visibility[path] == "hidden":
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(task.folder / path, folder / path)  # Harbor refuses links in a step
    for solution in solutions:
        solution.mkdir(exist_ok=True)
        (solution / "solve.sh").unlink(missing_ok=True)
        (solution / "solve.sh").write_bytes(b"#!/bin/bash\n" + script)
    return load_task(folder)


def as_in_plain_harbor(task: Task) -> Task:
    """Graded by tests/test.sh, with no judge to submit to."""
    return dataclasses.replace(task, rules=None)


async def run_all(
    jobs: Sequence[Job], lab: LabFolder, slots: asyncio.Semaphore, progress: Progress
) -> dict[str, Ended]:
    """By episode. Use it while the lab's services run."""
    plan = make_plan("check", jobs, RetryPolicy(max_retries=0), Pacing(pause_after=MAX_EPISODES))
    async with open_session(lab) as session:
        await log_plan(session, plan)
        await Scheduler(session, plan, slots, progress).run()
    rows = (await Database.of(Source(lab))).rows("""
        SELECT episode_id, original_reward,
            coalesce(cause, status), coalesce(reason, ''), coalesce(detail, '')
        FROM episodes
    """)
    return {id_: Ended(*ended) for id_, *ended in rows.values}
