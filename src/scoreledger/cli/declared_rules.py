"""Holds the rules on a log against the task's own task.toml.

A digest covers the files alone. Without this check, a publisher could log a benchmark's true
digest beside another scorer's name or a tolerance that any score is within.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from scoreledger.errors import InputError
from scoreledger.ledger.events import TaskVersion
from scoreledger.ledger.replay import Replay
from scoreledger.ledger.spec import EpisodeSpec, Rules
from scoreledger.ledger.trees.task_files import TaskFiles
from scoreledger.runner.tasks.task_toml import OUR_SCORER, TIDE_SCORER, read_task_toml

_SCRIPTS = (OUR_SCORER, TIDE_SCORER, "tests/final.py", "environment/final.py")
# Those that bear on a score, once a submission has been admitted.
_CHECKED = (
    *("scorer", "final_scorer", "artifact", "counts", "success_threshold", "no_submission_reward"),
    *("scorer_timeout_sec", "scorer_memory_mb", "python", "packages", "audit_tolerance"),
)


async def rules_difference(replay: Replay, task: TaskVersion) -> str | None:
    is_withheld = await replay.withholds(task.hidden_tree)
    with TemporaryDirectory() as folder:
        try:
            files = await TaskFiles.of(
                task, replay.blobs, replay.hidden, with_hidden=not is_withheld
            )
            if toml := files.entries.get("task.toml"):
                content = b"".join([await files.piece(ref) for ref in toml.pieces[:1]])
                Path(folder, "task.toml").write_bytes(content)
            for script in filter(files.entries.__contains__, _SCRIPTS):
                Path(folder, script).parent.mkdir(exist_ok=True)
                Path(folder, script).touch()
            declared = read_task_toml(Path(folder))
        except InputError as error:
            return f"its rules cannot be checked: {str(error).replace(f'{folder}/', '')}"
    if isinstance(task, EpisodeSpec) and task.rescale not in (None, declared.rescale):
        return "its logged rescaling is not the one in its task.toml"
    logged, true = task.rules, declared.rules or Rules(scorer="")
    for name in _CHECKED if logged else ():
        is_unknown = is_withheld and name == "final_scorer"
        if not is_unknown and (ours := getattr(logged, name)) != (theirs := getattr(true, name)):
            return f"its logged {name} is {ours!r}, and its task's is {theirs!r}"
    return None
