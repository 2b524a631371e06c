"""What an agent has outside its folders comes back, or the episode says that it did not."""

import shutil

import pytest

from tests.runner.environments.bubblewrap.test_images import write_wheel
from tests.support.processes import kill_everything, leftovers, until
from tests.support.sandboxes import Ground, needs_bubblewrap

pytestmark = needs_bubblewrap
_WRITER = """
    if not RESUMED:
        Path("/tmp/notes").write_text("2")
        {before}
        snapshot()
        must("/usage", {{"n_input_tokens": 1}})
        time.sleep(600)
    submit(Path("/tmp/notes").read_text()) if os.path.exists("/tmp/notes") else os._exit(1)
"""


def killed(project, agent, kind="bubblewrap", dockerfile="", everything=False):
    ground = Ground(project, kind)
    task = ground.task(dockerfile=dockerfile)
    write_wheel(project.root / task / "environment" / "tiny-1-py3-none-any.whl")
    command = project.start("run", task, *ground.flags(agent))
    until(lambda: "started" in command.err and project.events("usage"))
    kill_everything(project.root) if everything else command.kill()
    assert leftovers(project.root) == []


def copies(project):
    return list(project.lab.glob("**/system/*.*"))


def warnings(project):
    return [event.body.code for event in project.events("warning")]


def test_packages_and_files_come_back_as_they_were_at_the_snapshot_and_then_go(project):
    agent = """
        import glob, subprocess
        if not RESUMED:
            subprocess.run(["pip", "install", "--no-index", *glob.glob("/opt/*.whl")], check=True)
            Path("/root/closed").write_text("3")
            os.chmod("/root/closed", 0)
            os.unlink(*glob.glob("/opt/*.whl"))
            os.symlink("/etc/shadow", "/root/link")
            snapshot()
            Path("/opt/late").touch()
            must("/usage", {"n_input_tokens": 1})
            time.sleep(600)
        subprocess.run(["python", "-c", "import tiny"], check=True)
        assert not glob.glob("/opt/*.whl") and not os.path.exists("/opt/late")
        assert os.readlink("/root/link") == "/etc/shadow"
        os.chmod("/root/closed", 0o600)
        submit(Path("/root/closed").read_text())
    """
    killed(project, agent, dockerfile="COPY *.whl /opt/", everything=True)
    assert len(copies(project)) == 1
    project.cli("resume")
    episode = project.episode()
    assert (episode["reward"], episode["resumes"]) == (3, 1), episode["detail"]
    assert warnings(project) == copies(project) == []


@pytest.mark.thorough
def test_a_verifier_that_is_run_again_finds_what_the_agent_wrote(project):
    ground = Ground(project)
    test = "touch /app/verifying; sleep $HOLD; cp /etc/answer /logs/verifier/reward.txt"
    task = ground.plain_task("plain", test, '[verifier.env]\nHOLD = "${HOLD}"')
    agent = 'assert not RESUMED; Path("/etc/answer").write_text("0.5")'
    command = project.start("run", task, *ground.flags(agent), HOLD="600")
    until(lambda: list(project.lab.glob("work/*/work/verifying")))
    command.kill()
    project.cli("resume", HOLD="0")
    assert project.episode()["reward"] == 0.5


@pytest.mark.parametrize("kind", ["bubblewrap", "remote"])
def test_an_agent_is_not_blamed_where_its_files_cannot_come_back(project, kind):
    killed(project, _WRITER.format(before=""), kind)
    for copy in copies(project):  # as on another machine
        shutil.rmtree(copy)
    assert "does not have what the agent had installed" in project.cli("resume", code=None).err
    assert warnings(project) == ["saved_system_gone"]
    episode = project.episode()
    assert (episode["reward"], episode["failure_category"]) == (None, "partial_restore")


@pytest.mark.thorough
def test_a_link_where_a_start_writes_is_not_followed(project):
    outside = project.write("outside/hosts", "the host's own")
    swap = f'os.rename("/etc", "/etc2"); os.symlink("{outside.parent}", "/etc")'
    killed(project, _WRITER.format(before=swap))
    assert "/etc has become a link" in project.cli("resume", code=None).err
    assert outside.read_text() == "the host's own"
    assert warnings(project) == ["saved_system_unusable"]


@pytest.mark.thorough
def test_all_but_a_path_too_long_to_copy_comes_back_and_the_loss_is_logged(project):
    deep = 'os.system(f"mkdir -p /root/{"/".join(["d" * 200] * 30)}")'
    killed(project, _WRITER.format(before=deep))
    project.cli("resume")
    assert project.episode()["reward"] == 2
    assert warnings(project) == ["system_not_saved", "saved_system_outdated"]
