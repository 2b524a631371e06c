"""An export to Harbor's jobs, whatever a snapshot holds of a trial's folder."""

import json
from dataclasses import replace

import pytest

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.trees.manifest import Entry, write_manifest
from scoreledger.runner.exchange.harbor_export import export_jobs
from tests.support.blobs import MemoryBlobs
from tests.support.golden import unpack_lab

FOLDERS = [Entry(path, "folder", 0o755) for path in ("trials", "trials/one")]
RESULT = {
    "task_name": "as stored",
    "trial_name": "one",
    "trial_uri": "",
    "task_id": {"path": "task"},
    "task_checksum": "",
    "agent_info": {"name": "nop", "version": ""},
}


async def exported_trial(project, entries, result=None):
    """The folder, result and spec of an episode whose session has these entries and result.json."""
    blobs = MemoryBlobs()
    if result is not None:
        stored = Entry("trials/one/result.json", "file", 0o644, pieces=(blobs.put(result),))
        entries = [*entries, stored]
    unpack_lab(project)
    async with replay_lab(LabFolder.at(project.lab)) as replay:
        tries = [one.current for one in replay.state.episodes.values() if one.is_sealed]
        for ended in tries:
            ended.session_tree = None
        tries[0].session_tree = write_manifest(entries, blobs.put)
        changed = replace(replay, blobs=blobs)
        await export_jobs(changed, list(replay.state.sweeps), project.root / "jobs")
    [trial] = project.root.glob(f"jobs/*/*__{tries[0].spec.id[:8]}")
    return trial, json.loads((trial / "result.json").read_text()), tries[0].spec


@pytest.mark.parametrize("stored", [b"", b'{"task_name": "cut sho', b"[]", b"\xff", b"{}"])
async def test_a_result_that_harbor_cannot_read_is_made_from_the_log(project, stored):
    logs = Entry("trials/one/agent", "folder", 0o755)
    trial, result, spec = await exported_trial(project, [*FOLDERS, logs], stored)
    assert (result["task_name"], result["agent_info"]["name"]) == (spec.task, spec.agent)
    assert (trial / "agent").is_dir()


async def test_an_agent_may_have_run_more_trials_at_once_than_harbor_s_default(project):
    config = {"task": {"path": "task"}, "agent": {"name": "nop", "n_concurrent": 8}}
    stored = json.dumps(RESULT | {"config": config}).encode()
    _, result, _ = await exported_trial(project, FOLDERS, stored)
    assert (result["task_name"], result["config"]["agent"]["n_concurrent"]) == ("as stored", 8)


@pytest.mark.parametrize("link", ["trials", "trials/one"])
async def test_a_link_in_a_snapshot_leads_to_no_folder_of_the_user_s(project, link):
    mine = project.write("mine/trials/one/result.json", "mine")
    entries = [one for one in FOLDERS if not one.path.startswith(link)]
    entries.append(Entry(link, "link", target=str(project.root / "mine" / link)))
    await exported_trial(project, entries)
    assert mine.read_text() == "mine"
