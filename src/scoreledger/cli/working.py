"""Runs a worker in the foreground, and turns signals into its two ways of stopping."""

import asyncio
import os
import signal
from contextlib import suppress

from scoreledger.cli.render.output import say
from scoreledger.cli.render.progress import ProgressLines
from scoreledger.cli.signals import INTERRUPTED, on_stop_signals
from scoreledger.lab.location import RemoteLab
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.workers.labels import sandboxes_here
from scoreledger.runner.workers.worker import Worker
from scoreledger.text import counted


def work(lab: RemoteLab, slots: int, given: tuple[str, ...]) -> None:
    with services_for(lab):
        asyncio.run(_Shift(lab, slots, tuple(sorted({*given, *sandboxes_here()}))).run())


class _Shift:
    def __init__(self, lab: RemoteLab, slots: int, labels: tuple[str, ...]) -> None:
        self._lab = lab
        self._slots = slots
        self._labels = labels
        self._worker: Worker | None = None
        self._is_draining = False

    async def run(self) -> None:
        task = asyncio.create_task(self._work())
        on_stop_signals(lambda signum: self._stop(task, signum))
        with suppress(asyncio.CancelledError):
            await task
        finished = self._worker.finished if self._worker else 0
        say(f"left, having finished {counted(finished, 'episode')}")

    async def _work(self) -> None:
        async with open_session(self._lab) as session:
            self._worker = worker = Worker(
                session, self._slots, self._labels, ProgressLines(0), say
            )
            labels = f"the labels {', '.join(self._labels)}" if self._labels else "no labels"
            say(f"{worker.name} is at work, with {counted(self._slots, 'slot')} and {labels}")
            await worker.run()

    def _stop(self, task: asyncio.Task[None], signum: int) -> None:
        if task.cancelling():
            if signum == signal.SIGINT:
                os._exit(INTERRUPTED)  # as safe as a crash: agents end when their runner is gone
        elif self._worker and signum == signal.SIGTERM and not self._is_draining:
            self._is_draining = True
            running = counted(self._worker.running, "episode")
            say(f"draining: finishing {running} (SIGTERM again to hand them to other workers)")
            self._worker.drain()
        else:
            say("stopping: taking snapshots for other workers (Ctrl-C again to leave without them)")
            task.cancel()
