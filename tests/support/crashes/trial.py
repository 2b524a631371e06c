"""Runs a command to its end through blows: SIGKILLs, power cuts and a full disk."""

import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from scoreledger.ledger.fault_injection import HOLD_VARIABLE
from tests.support.crashes.descendants import descendants, is_at_work
from tests.support.crashes.disk import disk_in

VICTIMS = ("runner", "judge", "scorer", "server")
POWER, FULL = "power cut", "full disk"
READER = "reader"  # a second command, which is bringing the lab's cache up to date
STOPPING = ("runner", POWER)  # after these, the command has to be started again
_PATIENCE_SEC = 180


class Blow(NamedTuple):
    kind: str  # a victim, POWER or FULL
    met_work: bool  # whether its process was at work, or was held at a commit point


class Workload:
    """What a trial runs, and what must hold afterwards. It is made with a `Project`."""

    command: tuple
    reader = None  # the `Command` that a blow of that kind is for

    def next_moment(self, kind, rng):
        """A condition that turns true when a random blow is due."""
        raise NotImplementedError

    def keep_working(self):
        """Called over and over while the disk is full."""

    def release(self):
        """No more blows will come."""

    def command_to_continue(self):
        return self.command

    def check_after_power_cut(self):
        """Before anything has opened the lab."""

    def check_interrupted(self, started):
        """After each blow that has stopped the command."""

    def check(self, finished, blows):
        raise NotImplementedError


@contextmanager
def trial_in(project, *, has_disk=False):
    """With `has_disk`, the project's lab is on a file system of its own."""
    with ExitStack() as stack:
        disk = stack.enter_context(disk_in(project.root)) if has_disk else None
        if disk:
            project.lab = disk.root / "lab"
            project.env["SCORELEDGER_LAB"] = str(project.lab)
        yield Trial(project, stack.enter_context(descendants()), disk)


class Trial:
    def __init__(self, project, started, disk):
        self.blows = []
        self._project = project
        self._started = started
        self._disk = disk
        self._holds = project.root / "holds"
        self._holds.mkdir()
        project.env[HOLD_VARIABLE] = str(self._holds)
        self._workload = self._command = None
        self._has_met_full_disk = False

    def at_points(self, workload, blows):
        """Each blow is a commit point and a kind. One whose victim has no process is left out."""
        self._begin(workload)
        (held := self._holds / "held").touch()
        for point, kind in blows:
            held.rename(hold := self._holds / point)
            self._continue()
            assert self._wait(held.exists), f"{point} was never reached: {self._command.err}"
            assert not hold.exists()
            self._strike(kind, self._victim(kind), met_work=True)
        held.unlink()
        self._finish()

    def at_random(self, workload, kinds, rng):
        """Those that are left when the command ends are left out."""
        self._begin(workload)
        may_be_early = True
        for kind in kinds:
            is_due = workload.next_moment(kind, rng)
            self._continue()
            # Some come while the lab starts or recovers. Several in a row would rightly end it.
            if (
                is_early := may_be_early
                and kind not in ("scorer", READER, FULL)
                and rng.random() < 0.25
            ):
                time.sleep(rng.uniform(0, 0.8))
            may_be_early = not is_early
            if not self._wait((lambda: True) if is_early else is_due):
                break
            victim = self._wait(lambda kind=kind: self._victim(kind), pause_sec=0.02, for_sec=3)
            time.sleep(rng.uniform(0, 0.005))
            met_work = victim and self._wait(lambda one=victim: is_at_work(one), 0.0005, 0.1)
            if kind == FULL:
                self._fill_disk(rng)
            else:
                self._strike(kind, victim, met_work=bool(met_work))
        self._finish()

    def _begin(self, workload):
        self._workload = workload
        if self._disk:
            self._disk.sync()  # a lab that was copied there

    def _continue(self):
        if self._command is None:
            self._command = self._project.start(*self._workload.command_to_continue())
            self._has_met_full_disk = False

    def _is_running(self):
        """A command may stop for a full disk some time after there is room again."""
        if self._command.is_running:
            return True
        if self._has_met_full_disk and self._command.finish(None).code:
            self._check_full_disk_error()
            self._continue()
            return True
        return False

    def _wait(self, condition, pause_sec=0.003, for_sec=None):
        """None if the command has ended first, or `for_sec` have passed."""
        deadline = time.monotonic() + (for_sec or _PATIENCE_SEC)
        while self._is_running():
            if result := condition():
                return result
            if time.monotonic() > deadline:
                assert for_sec, f"the command is stuck: {self._command.err}"
                break
            time.sleep(pause_sec)
        return None

    def _victim(self, kind):
        """A power cut and a full disk are timed by the server, which does the writing."""
        if kind in ("runner", READER):
            command = self._command if kind == "runner" else self._workload.reader
            return self._started.with_id(command.pid)
        return self._started.find("server" if kind in (POWER, FULL) else kind)

    def _strike(self, kind, victim, *, met_work):
        if not self._command.is_running:
            return
        if kind == POWER:
            self._started.stop_all()  # so that nobody is told anything after the cut
            self._disk.cut_power()
            self._started.kill_all()
            self._disk.restore_power()
        elif not (victim and self._started.kill(victim)):
            return
        self.blows.append(Blow(kind, met_work))
        if kind == POWER:
            self._workload.check_after_power_cut()
        if kind in STOPPING:
            self._command.finish(None)
            self._command = None
            self._workload.check_interrupted(self._started)

    def _fill_disk(self, rng):
        """For a moment, or until the command has stopped, or until the next one has too."""
        self._has_met_full_disk = False
        self._disk.fill(leaving=rng.choice([0, 4096, 16_384, 65_536]))
        self.blows.append(Blow(FULL, met_work=True))
        for _ in range(stops := rng.randrange(3)):
            self._continue()
            self._wait(self._workload.keep_working, pause_sec=0.02)
            self._check_full_disk_error()
        if not stops:
            self._wait(self._workload.keep_working, for_sec=rng.uniform(0.05, 0.3))
            self._has_met_full_disk = True
        self._disk.free()

    def _check_full_disk_error(self):
        last_line = self._command.finish(1).err.splitlines()[-1]
        assert last_line.startswith("error: ") and "free some space" in last_line, last_line
        assert (left := self._started.leftovers()) == [], left
        self._command = None

    def _finish(self):
        self._workload.release()
        self._continue()
        self._wait(lambda: False, pause_sec=0.02)
        finished = self._command.finish(None)
        assert (left := self._started.leftovers()) == [], left
        self._workload.check(finished, [blow.kind for blow in self.blows])
