"""Runs a page's Python and SQL, and gives its TOML to whatever reads such a file."""

import os
import re
from contextlib import chdir
from importlib.metadata import EntryPoint
from pathlib import Path
from unittest.mock import patch

from scoreledger import Lab
from scoreledger.api.task_check.declared_checks import read_checks_file
from scoreledger.files import SettingsFile
from scoreledger.projections.custom.tables import ENTRY_POINT_GROUP
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.planning.sweep_file import read_sweep
from scoreledger.runner.tasks.task import load_task
from scoreledger.runner.tasks.template import TEMPLATE, copy_task
from tests.docs.parsing import check_agent

_PROJECTION = re.compile(r"(?:#|--) (projections/\w+\.\w+)\n")


def run_python(project, text, names):
    """`names` last from block to block, and begin with `lab`."""
    if _PROJECTION.match(text):
        _projection(project, text)
    elif text.startswith("def grade("):
        _scorer(project, text)
    else:
        with chdir(project.root), Lab(project.lab) as lab:
            names.setdefault("lab", lab)
            exec(compile(text, "the block", "exec"), names)


def run_sql(project, text):
    if _PROJECTION.match(text):
        _projection(project, text)
    else:
        for query in filter(str.strip, re.split(r";$", text, flags=re.MULTILINE)):
            project.sql(query)


def _projection(project, text):
    path = project.write(project.lab / _PROJECTION.match(text)[1], text)
    project.sql(f"FROM {path.stem}")


def _scorer(project, text):
    project.write(f"{project.task('scored')}/tests/score.py", text)
    project.cli("run", "scored", *project.local("submit('junk'), submit(42)"))
    junk, answer = project.column("SELECT score FROM submissions ORDER BY n")
    assert junk == 0 < answer


def _sweep(project, text):
    """As with --fake, since a real plan asks after models and their keys."""
    tasks = "" if re.search(r"^tasks =", text, re.MULTILINE) else 'tasks = ["circle-packing"]\n'
    path = project.write("from-the-page.toml", tasks + text)
    with patch.dict(os.environ, dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "made-up")):
        assert read_sweep(path, ExecutorChoice(fake=True)).episodes
    for agent in SettingsFile.read(path).data["agents"]:
        if "command" not in agent:
            check_agent(agent)


def _rules(project, text):
    project.write(project.lab / "projections" / "failures.toml", text)
    project.cli("failures")


def _flag_rules(project, text):
    project.write(project.lab / "projections" / "flags.toml", text)
    project.cli("review")


def _checks(project, text):
    copy_task(TEMPLATE, folder := project.root / "checked")
    project.write(folder / "tests" / "checks.toml", text)
    assert read_checks_file(load_task(folder)).cheats


def _task(project, text):
    from harbor.models.task.config import TaskConfig

    folder = project.root / project.task("declared")
    path = project.write(folder / "task.toml", text)
    load_task(folder)
    kept = TaskConfig.model_validate_toml(text).model_dump()
    for table, keys in SettingsFile.read(path).data.items():
        assert keys.keys() <= kept[table].keys()  # Harbor ignores a key that it does not know


def _entry_points(project, text):
    file = SettingsFile.read(project.write("pyproject.toml", text))
    [(name, value)] = file.data["project"]["entry-points"][ENTRY_POINT_GROUP].items()
    assert EntryPoint(name, value, ENTRY_POINT_GROUP).module == value


# By a line that tells what kind of file a block is.
_READERS = {
    r"\[\[agents\]\]": _sweep,
    r"\[\[rule\]\]\nkind": _flag_rules,
    r"\[\[rule\]\]": _rules,
    r"# tests/checks\.toml": _checks,
    r"\[(environment|agent|verifier|metadata\.scoreledger)\]": _task,
    r"\[project\.entry-points": _entry_points,
}


def load_toml(project, text):
    readers = [read for mark, read in _READERS.items() if re.search(f"(?m)^{mark}", text)]
    assert readers, f"add a reader to {Path(__file__).name} for\n{text}"
    readers[0](project, text)
