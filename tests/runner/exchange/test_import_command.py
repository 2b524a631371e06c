"""`scoreledger import` with real processes, on synthetic jobs."""

import asyncio
import json
import shutil
import zipfile

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.fault_injection import HOLD_VARIABLE
from scoreledger.ledger.traces import unpack
from scoreledger.runner.cancel_episodes import episodes_to_cancel
from scoreledger.runner.planning.from_log import is_cut_off_import
from tests.support import processes
from tests.support.jobs import TIMEOUT, Job, tide_rows, tide_store, write

SECRET = "hunter2-is-the-password"


def logged(project):
    """The fold, and every event but the lab's own."""
    events = []

    async def read():
        async with replay_lab(LabFolder.at(project.lab), lambda _, e, __: events.append(e)) as log:
            return log.state

    return asyncio.run(read()), [event for event in events if event.chain != "lab"]


def outcomes(state):
    return {
        spec.task: (episode.status, *episode.result_of(episode.current)[::3])
        if (episode := state.episodes[id_]).is_sealed
        else episode.status
        for id_, spec in state.specs.items()
    }


def test_a_job_from_while_it_ran_to_its_export(project):
    job = Job(project.root / "night")
    # The secret straddles the end of what the second chunk shares with the first.
    chunks = [("llm.chunk", {"text": "x" * 300 + text}) for text in (SECRET[:9], SECRET)]
    job.trial("passed", 1, exception=TIMEOUT, events=chunks)
    job.trial("crashed", exception=("KeyError", "'choices'"))
    job.trial("ungraded", exception=("RewardFileNotFoundError", "none"), raised_in="verifier")
    job.trial("limited", 0, exception=("ApiRateLimitError", "429"))
    job.trial("stopped", exception=("CancelledError", ""))
    late = job.start("late").name
    first = project.cli("import", job.finish(planned=8), "--lab", "lab")
    assert first.out.splitlines() == [
        "night: 5 imported, 1 interrupted, no folder for 2 of 8 planned trials",
        f"  {late} is interrupted: result.json is missing",
    ]
    assert "scoreledger failures --lab lab" in first.err
    state, events = logged(project)
    assert outcomes(state) == {
        "passed": ("finished", 1, None),
        "crashed": ("finished", None, "agent_crash"),
        "ungraded": ("finished", None, "verifier"),
        "limited": ("finished", 0, "provider"),
        "stopped": ("cancelled", None, "cancelled"),
        "late": "interrupted",
    }

    copy = shutil.copytree(job.folder, project.root / "renamed")
    assert "0 imported, 5 already there, 1 interrupted" in project.cli("import", copy).out
    assert episodes_to_cancel(state, None) == []
    assert not any(is_cut_off_import(state, sweep) for sweep in state.sweeps.values())
    assert "was imported" in project.error("fork", late)
    assert logged(project)[1] == events

    job.trial("late", 0.5)
    assert "1 imported, 5 already there" in project.cli("import", job.folder).out
    after, _ = logged(project)
    assert after.specs.keys() == state.specs.keys()
    assert outcomes(after)["late"] == ("finished", 0.5, "wrong_answer")
    assert [sweep.is_sealed for sweep in after.sweeps.values()] == [True, True]

    said = ("--reason", "a test")
    project.task("late")
    assert "cannot be regraded" in project.error("regrade", late, "--task", "late", *said)
    project.cli("exclude", late, *said)
    assert project.cli("redact", "--containing", SECRET, *said).out == "a part of a trace\n"
    project.cli("export", "night", "--output", "night.zip")
    assert "6 rewards, on the judge's word alone" in project.cli("audit", "night.zip", code=3).out
    with zipfile.ZipFile(project.root / "night.zip") as bundle:
        blobs = [bundle.read(name)[16:] for name in bundle.namelist() if name.startswith("blobs/")]
    kinds = {entry.type for blob in blobs if blob[:1] == b"\x1f" for entry in unpack(blob)}
    assert kinds == {"trial.log", "trial.exception"}
    project.cli("export", "--to", "harbor", "--output", "out")
    exported = json.loads(next(project.root.glob("out/*/passed__*/result.json")).read_text())
    assert exported["verifier_result"]["rewards"] == {"reward": 1}
    assert exported["started_at"].startswith("2026-05-28")


def test_a_killed_import_ends_as_an_undisturbed_one(project):
    scores = [n / 12_000 for n in range(12_000)]
    episodes = (tide_rows(f"k{n}", f"t{n}", 0.5, scores=scores[:n]) for n in range(1, 20))
    long = tide_rows("a", "long", 0.5, scores=scores, at=1, used_cost_usd=2)
    store = tide_store(project.root / "tide", long, *episodes)
    hold, held = write(project.root / "holds" / "import.logged", ""), project.root / "holds/held"
    command = project.start("import", store, **{HOLD_VARIABLE: str(hold.parent)})
    processes.until(held.exists)
    assert processes.kill(project.root, "judge")
    held.rename(hold)
    processes.until(held.exists)  # the importer has started another judge, and asked again
    command.kill()
    assert processes.kill(project.root, "judge")
    held.unlink()
    said = project.cli("resume").err
    assert "was cut off: import it again" in said
    assert "nothing to resume" in said
    project.cli("import", store)

    state, events = logged(project)
    assert set(outcomes(state).values()) == {("finished", 0.5, None)}
    assert [sweep.is_sealed for sweep in state.sweeps.values()] == [True]
    [own] = (f"episode.{id_}" for id_, spec in state.specs.items() if spec.task == "long")
    bodies = [event.body for event in events if event.chain == own]
    assert [body.TYPE for body in bodies] == [
        *("episode.imported", "episode.started", "usage", *["submissions.reported"] * 3),
        *("agent.ended", "episode.graded", "episode.sealed"),
    ]
    assert [score for body in bodies[3:6] for _, score in body.points] == scores
    assert sum(event.type == "episode.imported" for event in events) == 20


def test_a_folder_without_results_makes_no_lab(project):
    project.write("notes/config.json", '{"theme": "dark"}')
    assert "found no results in notes" in project.error("import", "notes")
    assert not project.lab.exists()


def test_a_folder_that_tide_and_the_lab_share_can_be_imported_again(project):
    tide_store(project.lab, tide_rows("a"))
    assert "1 imported" in project.cli("import", "lab").out
    assert "1 already there" in project.cli("import", "lab").out
