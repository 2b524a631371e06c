import shutil
from types import SimpleNamespace

import pytest

from scoreledger.judge.key import load_key
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger.checkpoints import find_note
from tests.support.project import Project

AGENT = """
    attempt = int(os.environ["SCORELEDGER_ATTEMPT"])
    for value in (0.25, 0.75 - attempt / 4, 0.125):
        submit(value)
"""


@pytest.fixture(scope="session")
def scores(tmp_path_factory):
    """Attempts 0 and 1 of one sweep, which earn 0.75 and 0.5, and attempt 2 of another."""
    project = Project(tmp_path_factory.mktemp("scores"))
    run = ("run", project.task(), *project.local(AGENT), "--concurrent", 1)
    project.cli(*run, "-n", 2)
    project.cli(*run, "--tag", "attempt=2")
    project.write("lab.checkpoint", project.cli("checkpoint").out)
    episodes = project.sql("SELECT episode_id, sweep_id FROM episodes")
    ids, sweep = [episode["episode_id"] for episode in episodes], episodes[0]["sweep_id"]
    project.cli("dispute", ids[0], "--reason", "too good")
    for name, names in {"whole": [], "sweep": [sweep], "episode": ids[:1]}.items():
        project.cli("export", *names, "--output", f"{name}.zip")
    return SimpleNamespace(
        root=project.root,
        ids=ids,
        other_sweep=episodes[2]["sweep_id"],
        key=load_key(LabFolder(project.lab)),
        published=find_note((project.root / "lab.checkpoint").read_text(), "lab.checkpoint"),
        **{name: project.root / f"{name}.zip" for name in ("whole", "sweep", "episode")},
    )


@pytest.fixture
def scored(project, scores):
    """A project with a copy of that lab."""
    for folder in ("lab", "numbers"):
        shutil.copytree(scores.root / folder, project.root / folder)
    trust(LabFolder(project.lab))
    return project
