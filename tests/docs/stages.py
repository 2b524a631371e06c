"""What each page supposes that its reader has, and what it says that they will get.

Every page starts in a clone.
"""

import shutil
from collections.abc import Callable
from typing import NamedTuple

from tests.support.golden import unpack_lab
from tests.support.jobs import IDLE_STREAM, Job
from tests.support.project import REPOSITORY


def clone(project):
    """Its example agent searches for less time than the real one."""
    for folder in ("tasks", "examples"):
        litter = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / folder, project.root / folder, ignore=litter)
    for path, old, new in (
        ("examples/hill_climb.py", "CLIMBS = 24", "CLIMBS = 1"),
        ("examples/hill_climb.py", "STAGE = 1000", "STAGE = 50"),
    ):
        text = (project.root / path).read_text()
        assert old in text
        project.write(path, text.replace(old, new))
    project.lab = project.root / "runs" / "cli"


def golden_lab(project):
    unpack_lab(project, trusted=False)
    project.lab.parent.mkdir()
    (project.root / "lab").rename(project.lab)
    project.cli("trust")


def an_episode(project):
    """For EPISODE, in a page's commands. It has a command, a snapshot and a leaked token."""
    agent = project.local("""
        call("/events", '{"event_type": "tool.start", "data": {"command": "git log"}}')
        submit("size of a-leaked-token"), submit(1)
        (WORK / "count").write_text("2")
        snapshot()
    """)
    project.cli("run", project.task("an-example"), *agent)
    return project.column("SELECT episode_id FROM episodes WHERE task = 'an-example'")[0]


def harbor_jobs(project):
    idle = [("agent.end", {"status": "error", "error": IDLE_STREAM})]
    for name, agent in (("last-week", "old"), ("last-night", "new")):
        job = Job(project.root / "jobs" / name, agent=agent)
        for attempt in range(3):
            job.trial("easy", 1.0, attempt=attempt)
            job.trial("hard", float(agent == "new" and attempt > 0), attempt=attempt, events=idle)
        job.finish()


def gated_jobs(project):
    for name in ("main", "change"):
        job = Job(project.root / "gated" / name)
        for number in range(6):
            job.trial(f"task-{number}", 1.0)
        job.finish()


def stream_of_tasks(project):
    project.task("task-a")
    project.task("task-b")
    project.task("my-tasks/mine")
    project.agent('(STATE / "notes").open("a").write("more")\nsubmit(1)')


def a_sweep_file(project):
    agent = f'name = "mine"\ncommand = "{project.agent("submit(1)")}"'
    settings = f'name = "entry"\nlocal = true\ntasks = ["./{project.task()}"]'
    project.write("entry.toml", f"{settings}\n[[agents]]\n{agent}")


def solver(project):
    circles = [[(n % 6 + 0.5) / 6, (n // 6 + 0.5) / 6, 0.0625] for n in range(26)]
    project.write("solver", f"#!/bin/sh\necho '{{\"circles\": {circles}}}'\n").chmod(0o755)


def file(name, text):
    return lambda project: project.write(name, text)


def command(*arguments):
    return lambda project: project.cli(*arguments)


class Stage(NamedTuple):
    before: tuple[Callable, ...] = ()
    after: str | None = None  # a query that must give true, where exit codes tell too little


STAGES = {
    "README.md": Stage((), "SELECT bool_and(reward > 0) FROM episodes"),
    "guide/tutorial.md": Stage((), "SELECT count(reward) = 3 FROM episodes"),
    "guide/models.md": Stage(
        (),
        """
        SELECT (SELECT count(cost_usd) = 3 FROM model_calls)
            AND count(*) FILTER (usage_evidence = 'observed' AND reward = 0.75) = 1
            AND count(*) FILTER (isolation = 'bubblewrap' AND reward = 0.75) = 1
        FROM episodes
        """,
    ),
    "guide/sweeps.md": Stage((stream_of_tasks,), "SELECT count(fork_of) = 1 FROM episodes"),
    "guide/results.md": Stage((harbor_jobs,), "SELECT count(*) = 6 FROM episodes"),
    "guide/comparing.md": Stage(
        (harbor_jobs, gated_jobs, command("import", "jobs"), command("import", "gated"))
    ),
    "guide/projections.md": Stage((golden_lab,), "SELECT count(*) > 0 FROM verdict_counts"),
    "guide/review.md": Stage((an_episode,), "SELECT bool_and(disqualified) FROM episodes"),
    "guide/auditing.md": Stage(
        (an_episode, file("token.txt", "a-leaked-token\n")),
        "SELECT count(*) > 0 FROM corrections WHERE kind = 'redacted'",
    ),
    "guide/leaderboards.md": Stage((a_sweep_file,), "SELECT count(reward) = 1 FROM episodes"),
    "guide/agents.md": Stage(
        (solver,),
        "SELECT list_has_all(list(reward), [0.75, 26 * 0.0625]) AND max(used_cost_usd) = 0.01 "
        "FROM episodes",
    ),
    "guide/cluster.md": Stage((golden_lab,)),
}
