"""Replays real agents' episodes from a bundle, and resumes mini-swe-agent after random kills.

    python -m benchmarks.replay [audit|kills]

In `audit`, each agent runs eight ordinary tasks in bubblewrap, against a scripted model that takes
0.5 s for a call. The tasks print times and random names, start a server, and have several steps. An
episode's time runs from its start to its seal, without its waits for the model. A replay's time is
an eighth of the whole `audit` command, run with the model stopped.

In `kills`, each run must end with the reward and the conversation of an undisturbed one.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.machine import describe_machine
from scoreledger.runner.gateway.replay.conversation import Conversation
from scoreledger.runner.gateway.replay.differences import compare
from tests.support.processes import until
from tests.support.project import Project
from tests.support.real_agents import real_agent
from tests.support.replay_tasks import TASKS
from tests.support.replays import Publisher

AGENTS = ("steady", "terminus-2", "mini-swe-agent", "claude-code", "codex")
THINK_SEC = 0.5
KILLED_RUNS, MOST_KILLS = 5, 3
PATIENCE_SEC = 1800


def timed(project, *arguments, code=0):
    began = time.perf_counter()
    done = project.start(*arguments).finish(code, PATIENCE_SEC)
    return time.perf_counter() - began, done


def audit(folder, name):
    """Runs one episode at a time on both sides, with the images already built."""
    agent, dockerfile = real_agent(name)
    flags = ("audit", "scores.zip", "--replay", "--allow-network", "--concurrent", "1")
    publisher = Publisher(project := Project(folder / name))
    publisher.task("build", "true", dockerfile=dockerfile)
    publisher.run(agent, name="build")
    timed(publisher.auditor(), *flags)

    publisher.tasks.clear()
    for task, steps in TASKS.items():
        publisher.steps(task, steps, dockerfile=dockerfile)
    with publisher.model(THINK_SEC):
        timed(project, "sweep", publisher.sweep(agent, name="all", concurrency=1))
    [[ran]], [[waited]] = (
        [
            row.values()
            for row in project.sql(f"SELECT sum({what}) FROM {table} WHERE task <> 'build'")
        ]
        for what, table in (
            ("epoch(finished_at - started_at)", "episodes"),
            ("latency_sec", "model_calls JOIN episodes USING (episode_id)"),
        )
    )
    auditor = publisher.auditor()
    replayed, done = timed(
        auditor, "audit", "all", "--lab", *flags[1:], "--format", "json", code=None
    )
    results = Counter(row["result"] for row in done.rows)
    cells = (name, ", ".join(f"{n} {result}" for result, n in results.items()))
    seconds = (f"{one / len(TASKS):.1f} s" for one in (ran - waited, replayed))
    print("|", " | ".join((*cells, *seconds, f"{replayed / (ran - waited):.2f}")), "|", flush=True)
    for row in done.rows:
        if row["result"] != "reproduced":
            print(row["note"], file=sys.stderr)


def kills(folder):
    agent, dockerfile = real_agent("mini-swe-agent")
    publisher, rng = Publisher(project := Project(folder / "kills")), random.Random(0)
    [(test, serve)], [(_, names)] = TASKS["server"], TASKS["names"]
    commands = ("echo lib > /opt/package", serve[0], *names[:2], "cat /opt/package", serve[1])
    publisher.task(
        "long", *(f"{one}; sleep 0.5" for one in commands), test=test, dockerfile=dockerfile
    )
    print("| Run | Kills | Reward | Calls made twice | The conversation |\n|---|---|---|---|---|")
    undisturbed = None
    with publisher.model(THINK_SEC) as model:
        for run in range(KILLED_RUNS + 1):
            model.calls.clear()
            sweep, killed = publisher.sweep(agent, tags={"run": run}, snapshots={"every": "2s"}), 0
            for _ in range(MOST_KILLS * bool(run)):
                command, seen = project.start("sweep", sweep), len(model.calls)
                # Half of the kills come while it starts or catches up, and half after that.
                if not killed or rng.random() < 0.5:
                    until(lambda c=command, n=seen: len(model.calls) > n or not c.is_running, 300)
                    time.sleep(rng.uniform(0, 3))
                else:
                    time.sleep(rng.uniform(5, 20))
                killed += command.is_running
                command.kill()
            timed(project, "sweep", sweep)
            turns = Conversation.of("", json.dumps(model.calls[-1].body).encode()).turns
            undisturbed = undisturbed or turns
            pairs = zip(undisturbed, turns, strict=True)
            is_same = not any(
                compare("\n".join(a), "\n".join(b), a.said, {}, str) for a, b in pairs
            )
            cells = (run, killed, project.sql("FROM episodes")[-1]["reward"])
            cells += (len(model.calls) - len(turns), "the same" if is_same else "ANOTHER")
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(parts):
    print(describe_machine(), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {
            "XDG_DATA_HOME": str(folder / "data"),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        if "audit" in parts:
            print(
                "| Agent | Results | Episode, less waits | Replay | Ratio |\n|---|---|---|---|---|"
            )
            for agent in AGENTS:
                audit(folder, agent)
        if "kills" in parts:
            kills(folder)


if __name__ == "__main__":
    main(sys.argv[1:] or ("audit", "kills"))
