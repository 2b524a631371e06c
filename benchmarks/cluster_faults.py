"""Cuts workers off, and kills servers and judges:  python -m benchmarks.cluster_faults

Six agents submit and snapshot twice a second. Each submits its own id and snapshots a file of that
length, so the log shows who wrote what. A cut holds all bytes back, and delivers them when it ends.
No event may come from a replaced agent, and every verdict that an agent was told must be logged.
"""

import argparse
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import pairwise

from benchmarks.cluster import new_project
from benchmarks.machine import describe_machine
from tests.support.cable import Cable
from tests.support.cluster import Cluster, has_logged
from tests.support.processes import until

EPISODES = 6
AGENT = """
    me = {"attempt": int(os.environ["SCORELEDGER_ATTEMPT"]), "id": os.getpid() % 100_000 + 1}
    me["worker"] = os.path.basename(os.environ["XDG_DATA_HOME"])
    (WORK / "signature").write_text("." * me["id"])
    while not os.path.exists("finish"):
        note(me | {"n": submit(me["id"])["n"], "at": time.time()}, "told")
        snapshot()
        time.sleep(0.5)
"""


class Site:
    def __init__(self, project, stack, seed):
        self.project, self.cluster = project, Cluster(project)
        stack.callback(self.cluster.stop)
        self.judges = [self.cluster.judge(), self.cluster.judge()]
        self.cables = {}
        for number in (1, 2, 3):
            cable = self.cables[f"worker{number}"] = stack.enter_context(Cable(self.cluster.ports))
            self.cluster.worker("--slots", EPISODES, SCORELEDGER_LAB=cable.url)
        stack.callback(project.stop_commands)
        self._random = random.Random(seed)

    def latest(self):
        return {one["attempt"]: one for one in self.project.notes("told")}

    def settle(self):
        """Waits until every episode has had a new verdict."""
        since = time.time()
        until(lambda: sum(one["at"] > since for one in self.latest().values()) == EPISODES, 120)

    def cut_a_worker_off(self, seconds):
        cable = self.cables[self._random.choice([*self.latest().values()])["worker"]]
        cable.cut()
        time.sleep(seconds)
        cable.mend()

    def kill_the_leader(self, seconds):
        self.cluster.kill_server(leader := self.cluster.stream_info()["cluster"]["leader"])
        time.sleep(seconds)
        self.cluster.start_server(leader)

    def kill_a_judge(self, seconds):
        self.judges.pop(0).kill()
        time.sleep(seconds)
        self.judges.append(self.cluster.judge())

    def freeze_a_judge(self, seconds):
        self.judges[0].send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.judges[0].send_signal(signal.SIGCONT)


FAULTS = (
    (Site.cut_a_worker_off, 5),
    (Site.cut_a_worker_off, 22),
    (Site.cut_a_worker_off, 60),
    (Site.kill_the_leader, 20),
    (Site.kill_a_judge, 20),
    (Site.freeze_a_judge, 20),
)


def longest_silence(told, since):
    moments = defaultdict(lambda: [since])
    for one in told:
        if one["at"] > since:
            moments[one["attempt"]].append(one["at"])
    return max(b - a for own in moments.values() for a, b in pairwise(own))


def stale_writes(events):
    """Submissions and snapshots of an agent that had been replaced when they were logged."""
    bodies = [(one["episode_id"], one["type"], one["body"]) for one in events]
    senders = {(id_, body["n"]): body["score"] for id_, kind, body in bodies if kind == "verdict"}
    writers, replaced, stale = defaultdict(set), defaultdict(set), []
    for episode, kind, body in bodies:
        if kind == "episode.resumed":
            replaced[episode] |= writers[episode]
        elif kind in ("submission", "snapshot"):
            writer = body["size"] if kind == "snapshot" else senders[episode, body["n"]]
            writers[episode].add(writer)
            if writer in replaced[episode]:
                stale.append((episode, kind, body))
    return stale


def check(site):
    cluster, told = site.cluster, site.project.notes("told")
    events = cluster.sql("FROM events ORDER BY seq")
    logged = cluster.sql(
        "SELECT attempt, n, score FROM submissions JOIN episodes USING (episode_id)"
    )
    lost = {(one["attempt"], one["n"], one["id"]) for one in told}
    lost -= {tuple(row.values()) for row in logged}
    graded = Counter(one["episode_id"] for one in events if one["type"] == "episode.graded")
    resumes = sum(one["type"] == "episode.resumed" for one in events)
    stale = stale_writes(events)
    print(f"{len(events):,} events, {resumes} resumes, {len(told):,} verdicts told")
    print(f"stale writes: {len(stale)}; told but not logged: {len(lost)}")
    assert resumes and not stale and not lost, (stale[:3], lost)
    assert [*graded.values()] == [1] * EPISODES, graded
    assert {row["cause"] for row in cluster.sql("FROM episodes")} == {"completed"}
    print(cluster.cli("judge", "audit").out)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(describe_machine())
    with new_project() as project, ExitStack() as stack:
        site = Site(project, stack, options.seed)
        flags = ("-n", EPISODES, "--budget", "2h", "--detach", *project.local(AGENT))
        site.cluster.cli("submitter", "run", project.task(), *flags)
        site.settle()
        print("| Fault | For | Longest wait for a verdict | Agents restarted |")
        for fault, seconds in FAULTS * options.rounds:
            before, began = site.latest(), time.time()
            fault(site, seconds)
            site.settle()
            silence = longest_silence(project.notes("told"), began)
            moved = sum(one["id"] != before[key]["id"] for key, one in site.latest().items())
            name = fault.__name__.replace("_", " ")
            print(f"| {name} | {seconds} s | {silence:.0f} s | {moved} |", flush=True)
            time.sleep(5)  # for what was held back to arrive
        (project.root / "finish").touch()
        until(lambda: any(has_logged(judge, "sealed") for judge in site.judges))
        check(site)


if __name__ == "__main__":
    main()
