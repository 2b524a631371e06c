"""On an environment that caps a command's length, as Modal does."""

import pytest

from tests.support.chat import call, last_said, run, streaming_model
from tests.support.sandboxes import Ground, needs_bubblewrap

pytestmark = needs_bubblewrap


def test_a_long_reply_comes_through_the_relay(project):
    agent = """
        socket.setdefaulttimeout(20)
        event = {"event_type": "note", "data": {"text": " ".join(map(str, range(50_000)))}}
        must("/events", event)
        submit(must("/events")[0]["data"] == event["data"] and 1 or 0)
    """
    ground = Ground(project, "remote")
    project.cli("run", ground.task(), *ground.flags(agent))
    assert project.episode()["reward"] == 1, project.episode()["detail"]


@pytest.mark.thorough
def test_steady_runs_a_command_and_reads_a_path_that_quoting_makes_too_long(project):
    script = [run("echo ran" + "''" * 4000), call("read_file", path="'" * 4000), call("finish")]
    said = []

    def reply_to(request):
        said.append(last_said(request))
        return script[min(len(said), len(script)) - 1]

    ground = Ground(project, "remote")
    with streaming_model(reply_to) as (url, _):
        steady = ("--agent=steady", "--model=openai/scripted", f"--agent-arg=base_url={url}")
        quiet = ("--agent-arg=max_steps=4", "--agent-arg=reminders=[]")
        project.cli("run", ground.task(), "--env", ground.isolation, *steady, *quiet)
    assert "ran\n[exit code 0]" in said[1]
    assert "is not a file" in said[2]
