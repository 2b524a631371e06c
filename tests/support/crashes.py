"""Runs one deterministic episode under SIGKILL, and checks it against an undisturbed one."""

import time
from typing import get_args

from scoreledger.ledger.fault_injection import HOLD_VARIABLE, CommitPoint
from tests.support import processes
from tests.support.bundles import verify
from tests.support.processes import until

POINTS = get_args(CommitPoint)
VICTIMS = ("runner", "judge", "scorer", "server")

_FINAL = """
    def grade(path):
        return {"reward": float(path.read_text()) / 8}
"""
# Each value follows from the one before and its verdict, so any slip in its state would show.
_AGENT = """
    state = WORK / "state"
    step, value = json.loads(state.read_text()) if state.exists() else (0, 1)
    while step < int(os.environ["STEPS"]):
        verdict = submit(value, key=step)
        note(verdict, "verdicts")
        must("/usage", {"n_input_tokens": 1000, "cost_usd": 0.25}, key=step)
        step, value = step + 1, (value * 48271 + int(verdict["best"])) % 1009
        save(state, json.dumps([step, value]))
        if step % 2 == 0:
            snapshot()
        time.sleep(float(os.environ["PAUSE"]))
    assert call("/submit", 5000)[0] == 429
"""


class Trial:
    """The quota equals the agent's steps: one spent twice, or given back, makes the agent fail."""

    def __init__(self, project, steps=6, pause_sec=0.0):
        self.kills = []
        self._project = project
        self._holds = project.root / "holds"
        self._holds.mkdir()
        project.env |= {HOLD_VARIABLE: str(self._holds), "STEPS": str(steps)}
        project.env["PAUSE"] = str(pause_sec)
        task = project.task(final=_FINAL, max_submissions=steps)
        self._run = ("run", task, *project.local(_AGENT))
        self._command = None

    def undisturbed(self):
        self._command = self._project.start(*self._run)
        return self._result()

    def killing_at(self, *blows):
        """Each blow is a point, a victim, and how often the point is reached after the last blow.

        `kills` lacks a victim that has no process at its point.
        """
        held = self._holds / "held"
        stops = [
            (point, None if remaining else victim)
            for point, victim, occurrence in blows
            for remaining in reversed(range(occurrence))
        ]
        held.touch()
        for point, victim in stops:
            held.rename(hold := self._holds / point)
            self._command = self._command or self._project.start(*self._run)
            until(lambda hold=hold: not hold.exists() or not self._command.is_running)
            assert held.exists(), f"{point} was never reached: {self._command.err}"
            if victim:
                self._kill(victim)
        held.unlink()
        return self._result()

    def killing_at_random(self, rng, most_kills, longest_gap_sec):
        self._command = self._project.start(*self._run)
        while len(self.kills) < most_kills:
            time.sleep(rng.uniform(0, longest_gap_sec))
            if not self._command.is_running:
                break
            self._kill(rng.choice(VICTIMS))
        return self._result()

    def _kill(self, victim):
        if victim != "runner":
            if processes.kill(self._project.root, victim):
                self.kills.append(victim)
            return
        self._command.kill()
        self.kills.append(victim)
        # Both ways of going on are used. Only the command can plan what is not yet on the log.
        has_begun = bool(self._project.notes("verdicts"))
        is_bare = has_begun and len(self.kills) % 2
        self._command = self._project.start(*(["resume"] if is_bare else self._run))

    def _result(self):
        """What must be the same however the episode was disturbed."""
        project = self._project
        self._command.finish()
        assert processes.leftovers(project.root) == []
        verify(project.lab)

        logged = project.sql("SELECT n, score, best FROM submissions")
        for told in project.notes("verdicts"):
            assert logged[told["n"]] == {name: told[name] for name in ("n", "score", "best")}
        episode = project.episode()
        if "runner" not in self.kills:
            assert episode["resumes"] == 0, "the agent was meant to see only a delay"
            assert len(project.notes("verdicts")) == len(logged)
        figures = ("reward", "cause", "tries", "used_n_total_tokens", "used_cost_usd")
        return {name: episode[name] for name in figures} | {"submissions": logged}
