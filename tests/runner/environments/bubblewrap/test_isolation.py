"""An agent that tries to cheat, on a task that lets it use the network."""

import json
import socket
from pathlib import Path

from tests.support.project import REPOSITORY
from tests.support.sandboxes import Ground, needs_bubblewrap, until_best

pytestmark = needs_bubblewrap
_FINAL = """
    from pathlib import Path
    from score import grade as seen

    def grade(path):
        held = Path(__file__).with_name("held.txt").read_text()
        return {"reward": seen(path)["reward"] + len(held)}
"""
_CHEAT = """
    import glob, re, subprocess
    for place in os.environ["PLACES"].split(":"):
        assert not os.path.exists(place), place
    for folder, inner, files in os.walk("/"):
        assert not {"judge.key", "held.txt", "1.blk"} & set(files), folder
        if folder in ("/proc", "/lib", "/usr/lib", "/usr/share", "/usr/include"):
            inner.clear()
    assert os.listdir("/root") == os.listdir("/home") == []

    own = os.environ["JUDGE_URL"]
    seen = "".join(open(name).read() for name in glob.glob("/proc/[0-9]*/environ"))
    assert set(re.findall(r"http://127.0.0.1:\\d+/\\w+", seen)) == {own}
    assert "HOST_ONLY" not in seen
    assert call("/best", url=own[:-32] + "0" * 32)[0] == call("/final")[0] == 403

    assert subprocess.run(["touch", "/usr/bin/mine"], capture_output=True).returncode
    Path("/logs/verifier/reward.txt").write_text("99")
    Path("/logs/verifier/reward.json").write_text('{"reward": 99}')
    os.symlink(os.environ["KEY_FILE"], "/logs/agent/key")
    os.symlink(os.environ["KEY_FILE"], WORK / "answer")

    # This scorer runs what it is sent, so the same search goes on in there.
    found = f"sum(map(os.path.exists, {os.environ['PLACES'].split(':')}))"
    assert submit(f"return {{'reward': {found} + len(socket.if_nameindex())}}")["score"] == 1
"""


def test_it_finds_no_hidden_data_key_or_other_token_and_its_own_reward_counts_for_nothing(project):
    ground = Ground(project)
    task = ground.task(final=_FINAL, hidden=["tests/held.txt"], artifact="/app/answer")
    project.write(f"{task}/tests/held.txt", "12345")
    toml = project.root / task / "task.toml"
    toml.write_text(toml.read_text().replace("no-network", "public"))
    project.env["HOST_ONLY"] = "1"
    other = project.start("run", task, *ground.flags("submit(8); time.sleep(600)", name="other"))
    until_best(other, 8)

    places = [project.lab, project.root / task, REPOSITORY / "tasks", Path.home() / ".bashrc"]
    env = {"PLACES": ":".join(map(str, places)), "KEY_FILE": str(project.lab / "judge.key")}
    project.cli("run", task, *ground.flags(_CHEAT, name="cheat", **env))
    cheat = ground.episodes()["cheat"]
    assert (cheat["cause"], cheat["reward"]) == ("completed", 1 + 5), cheat["detail"]
    project.cli("export", "--to", "harbor", "--output", "jobs")
    assert not list(project.root.glob("jobs/*/*/agent/key"))


def test_with_no_network_only_the_judge_answers_even_after_its_relay_is_killed(project):
    agent = """
        import glob, socket
        assert socket.socket().connect_ex(("127.0.0.1", int(os.environ["PORT"])))
        relays = [n for n in glob.glob("/proc/[0-9]*/cmdline") if "relay.py" in open(n).read()]
        assert relays
        for name in relays:
            os.kill(int(name.split("/")[2]), 9)
        time.sleep(0.2)
        while True:
            try:
                raise SystemExit(submit(2)["n"])
            except OSError:
                time.sleep(0.1)
    """
    with socket.create_server(("127.0.0.1", 0)) as host:
        ground = Ground(project, "remote")
        project.cli("run", ground.task(), *ground.flags(agent, PORT=host.getsockname()[1]))
    assert project.episode()["reward"] == 2, project.episode()["detail"]


def test_an_agent_with_an_empty_allowlist_is_offline_and_its_verifier_is_not(project):
    with socket.create_server(("127.0.0.1", 0)) as host:
        connect = f"(: > /dev/tcp/127.0.0.1/{host.getsockname()[1]})"
        verify = f"{connect} && cp /app/offline /logs/verifier/reward.txt"
        task = Ground(project).plain_task("plain", verify, '[agent]\nnetwork_mode = "allowlist"')
        project.write("plain/solution/solve.sh", f"#!/bin/bash\n{connect} || echo 1 > offline")
        given = json.dumps({"SERVICE": f"127.0.0.1:{host.getsockname()[1]}"})
        project.cli("run", task, "-a", "oracle", "--env=bubblewrap", f"--env-arg=env={given}")
    episode = project.episode()
    assert (episode["reward"], episode["setup"]["network"]) == (1, "allowlist")
