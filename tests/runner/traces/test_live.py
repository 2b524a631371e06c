import asyncio

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.traces import unpack
from tests.support.sandboxes import Ground, needs_bubblewrap

_AGENT = """
    event = {"event_type": "agent.end", "data": {"error": "bad key sk-live" + "-secret"}}
    Path("/logs/agent/agent-runtime.jsonl").write_text(json.dumps(event))
"""


@needs_bubblewrap
def test_a_trial_that_runs_here_logs_the_same_trace_without_secrets(project):
    ground = Ground(project)
    task = ground.plain_task("silent", "echo uvx: command not found")
    flags = (*ground.flags(_AGENT), "--max-retries", 0)
    project.cli("run", task, *flags, code=1, MY_API_KEY="sk-live-secret")
    entries = {(entry.type, entry.file): entry.data for entry in traced(project)}
    assert entries["agent.end", "agent/agent-runtime.jsonl"] == {"error": "bad key " + "*" * 14}
    assert entries["trial.log", "verifier/test-stdout.txt"] == {"text": "uvx: command not found\n"}
    assert entries["trial.exception", "result.json"]["phase"] == "verifier"


def traced(project):
    async def read():
        events = []
        async with replay_lab(LabFolder.at(project.lab), lambda _, e, __: events.append(e)) as log:
            refs = [event.body.entries_ref for event in events if event.type == "trace"]
            return [entry for ref in refs for entry in unpack(await log.blobs.get(ref))]

    return asyncio.run(read())
