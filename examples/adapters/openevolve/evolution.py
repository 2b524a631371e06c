"""OpenEvolve's own loop, from its last checkpoint until a budget ends."""

import asyncio
import json
import shutil
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from openevolve.config import Config
from openevolve.controller import EvolutionFailedError, OpenEvolve

from examples.adapters import episode
from examples.adapters.openevolve.model import BudgetedModel
from examples.adapters.openevolve.settings import brief

_SAVED = "openevolve-checkpoint.tar.gz"
_JUDGE_PATIENCE_SEC = 24 * 3600  # waiting for a verdict is no fault of a program's
_POLL_SEC = 0.1


class _Evolution(OpenEvolve):
    _snapshotted_best: str | None = None

    def _save_checkpoint(self, iteration: int) -> None:
        """As one file, replaced whole, since a snapshot can come at any moment."""
        iteration = max(iteration, self.database.last_iteration)  # workers finish out of order
        super()._save_checkpoint(iteration)
        folder = Path(self.output_dir, "checkpoints", f"checkpoint_{iteration}")
        draft = episode.work_folder() / f"{_SAVED}.new"
        with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
            archive.add(folder, "checkpoint")
        draft.replace(draft.with_name(_SAVED))
        shutil.rmtree(folder)
        if self.database.best_program_id != self._snapshotted_best:
            self._snapshotted_best = self.database.best_program_id
            episode.ask("/snapshot", {})


def evolve(program: Path, config: Config) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        stop_file, seconds = Path(scratch, "stop"), config.evaluator.timeout
        config.prompt.system_message = brief(seconds)
        config.llm.update_model_params({"init_client": partial(BudgetedModel, stop_file)})
        config.evaluator.evaluator_args = {"seconds": seconds}
        config.evaluator.timeout = _JUDGE_PATIENCE_SEC
        evaluator = Path(__file__).with_name("evaluator.py")
        evolution = _Evolution(str(program), str(evaluator), config, scratch)
        try:
            asyncio.run(_run(evolution, _unpack_checkpoint(Path(scratch)), stop_file))
        except EvolutionFailedError as error:
            if not stop_file.exists():
                episode.leave(str(error), 1)
        if stop_file.exists() and (failure := stop_file.read_text().strip()):
            last = failure.splitlines()[-1]
            episode.leave(f"the model does not answer: {last}", episode.PROVIDER_FAILED)


def _unpack_checkpoint(scratch: Path) -> Path | None:
    if not (saved := episode.work_folder() / _SAVED).exists():
        return None
    with tarfile.open(saved) as archive:
        archive.extractall(scratch, filter="data")
    return scratch / "checkpoint"


async def _run(evolution: _Evolution, checkpoint: Path | None, stop_file: Path) -> None:
    # OpenEvolve would give a resumed run all of its iterations again.
    done = (
        json.loads((checkpoint / "metadata.json").read_text())["last_iteration"]
        if checkpoint
        else 0
    )
    left = max(evolution.config.max_iterations - done, 0)
    running = asyncio.create_task(evolution.run(left, None, checkpoint and str(checkpoint)))
    while not running.done():
        await asyncio.wait([running], timeout=_POLL_SEC)
        if stop_file.exists() and evolution.parallel_controller:
            evolution.parallel_controller.request_shutdown()
    await running
