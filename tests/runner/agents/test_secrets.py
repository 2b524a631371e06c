"""Secrets among an agent's arguments: off the log, back on resume, and no change of identity."""

import json
import re
import signal
from pathlib import Path

import pytest

from scoreledger.errors import InputError
from scoreledger.runner.agents.from_log import launcher_for_resume
from scoreledger.runner.agents.from_settings import describe_agent
from tests.support.planted import generated, leaks, shapes
from tests.support.processes import until

ONE, OTHER = generated("one"), generated("other")


def settings(secret):
    return {
        "inference_server_auth": secret,
        "model_args": f"model=x,token={secret[::-1]}",
        "client": json.dumps({"api_key": secret.swapcase()}),
        "headers": {"Proxy-Auth": f"Bearer {secret[1:]}9"},
        "argv": ["--auth", f"{secret[2:]}8", "--seed", "12345678"],
        "env": {"DATABASE_URL": f"postgres://app:{secret[3:]}7@db/app"},
        "command": f"solve --args 'a=b,token={secret[4:]}6'",
    }


def test_an_agent_keeps_the_identity_that_the_first_release_gave_it(tmp_path):
    agent = describe_agent(settings(ONE), "a", tmp_path)
    assert agent.digest == "337f6738a5ad3028945508235b47f739b64edf6adc16783ccfd117412fdab1c6"
    assert ONE[6:20].lower() not in str(agent.record).lower()
    assert ONE[::-1] not in str(agent.record)
    assert agent.record.config["argv"][2:] == ["--seed", "12345678"]


def test_each_agent_of_a_sweep_gets_its_own_arguments_back(tmp_path, monkeypatch):
    agents = {one: describe_agent(settings(one), "a", tmp_path) for one in (ONE, OTHER)}
    assert agents[ONE].digest != agents[OTHER].digest
    with pytest.raises(InputError, match=r"needs \$SECRET_"):
        launcher_for_resume(agents[ONE].record, tmp_path)
    for secret, agent in agents.items():
        logged, given = (json.dumps(one) for one in (agent.record.config, settings(secret)))
        pattern = re.sub(r"\\\$\\\{(\w+)\\\}", r"(?P<\1>.+?)", re.escape(logged))
        for name, value in re.fullmatch(pattern, given).groupdict().items():
            monkeypatch.setenv(name, value)
    for secret, agent in agents.items():
        assert launcher_for_resume(agent.record, tmp_path).config == settings(secret)
        assert describe_agent(settings(secret), "a", tmp_path).digest == agent.digest


def test_a_variable_in_single_quotes_comes_back_too(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", ONE)
    command = f"curl -H 'X-Who: {ONE}' \"it's\" '$HOME'"
    record = describe_agent({"command": command}, "a", tmp_path).record
    assert ONE not in str(record)
    assert launcher_for_resume(record, tmp_path).command == command


def test_settings_that_are_no_secret_are_logged_as_they_are(tmp_path):
    given = {
        "auth": "service_account",
        "server_auth": "/etc/auth.json",
        "revision": "3f2a9c1e5b2d46803f2a9c1e5b2d46803f2a9c1e",
        "model_args": "model=x,max_tokens=4096,eos_token=end_of_turn_1",
        "env": {},
    }
    assert describe_agent(given, "a", tmp_path).record.config == given


def test_a_script_that_holds_a_key_is_not_stored(tmp_path):
    (tmp_path / "agent.py").write_text(f"connect({shapes()['github'][0]!r})")
    [file] = describe_agent({"command": "python agent.py"}, "a", tmp_path).record.files
    assert (Path(file.path).name, file.script) == ("agent.py", None)


def test_a_killed_run_resumes_with_the_secret_in_its_command(project):
    agent = project.agent("import sys; note(sys.argv[1]); RESUMED or time.sleep(600); submit(1)")
    run = ("run", project.task(), "--local", "--command", f"{agent} 'model=x,token={ONE}'")
    command = project.start(*run)
    until(project.notes)
    command.send_signal(signal.SIGKILL)
    command.finish(-signal.SIGKILL)
    assert "needs $SECRET_COMMAND_" in project.cli("resume", code=None).err
    project.cli("resume", WHERE_IT_CAME_FROM=ONE)
    project.cli(*run)
    assert project.notes() == [f"model=x,token={ONE}"] * 2
    assert not leaks({"token": ("", ONE)}, project.lab)


def test_a_secret_in_a_tag_or_a_reason_is_refused_without_being_shown(project):
    secret, core = shapes()["github"]
    for tag in (f"note={secret}", f"server_auth={core}"):
        said = project.error("run", project.task(), "--fake", "--tag", tag)
        assert "a tag or a name holds" in said and core not in said
    assert "holds a secret" in project.error("exclude", "abcd", "--reason", f"it used {secret}")
