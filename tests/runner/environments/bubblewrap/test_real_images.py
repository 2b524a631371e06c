"""Images that skopeo pulls from a registry, and that buildah builds on."""

import asyncio
import re
import shutil
import socket
import tarfile
import textwrap

import pytest
from harbor.environments.base import SandboxBuildFailedError

from scoreledger import InputError
from scoreledger.runner.environments.bubblewrap import buildah
from tests.support.processes import kill_everything, until
from tests.support.registry import needs_registry, serving, small_system, started
from tests.support.replays import Publisher, results
from tests.support.sandboxes import Ground

pytestmark = needs_registry
_PASSWD = "root:x:0:0::/root:/bin/bash\nbob:x:1000:1000::/home/bob:/bin/bash\n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(folder := tmp_path_factory.mktemp("registry")) as registry:
        registry.system = system = small_system(folder / "system", "chown", "sleep")
        (system / "etc/apt/apt.conf.d").mkdir(parents=True)
        (system / "etc/passwd").write_text(_PASSWD)
        (system / "etc/group").write_text("root:x:0:\nbob:x:1000:\n")
        config = {"Env": ["PATH=/bin", "OF_BASE=kept"], "WorkingDir": "/srv"}
        registry.base = registry.push("docker.io/library/ubuntu:24.04", system, **config)
        yield registry


@pytest.fixture
def registry(served, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(served.settings))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return served


def context_of(tmp_path, dockerfile, **files):
    (context := tmp_path / "environment").mkdir(exist_ok=True)
    for name, text in (files | {"Dockerfile": textwrap.dedent(dockerfile)}).items():
        (context / name).write_text(text)
    return context


def layer(tmp_path, **files):
    (folder := tmp_path / "layer").mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


async def printed(environment, command):
    result = await environment.exec(command)
    assert result.return_code == 0, result.stderr
    return result.stdout


async def test_a_dockerfile_is_built_whole_and_once_for_two_trials(registry, tmp_path):
    tool = registry.push("mirror.example/tools/uv:1", layer(tmp_path, uv="tool "))
    dockerfile = f"""\ufeff
        ARG BASE=ubuntu:24.04@{registry.base}
        FROM $BASE AS first
        RUN echo $RANDOM$RANDOM > /random
        FROM ubuntu:24.04
        ARG WORD=argument
        ENV OWN="$OF_BASE and more"
        COPY --from=first /random /
        COPY --from=mirror.example/tools/uv:1 --chown=bob:bob /uv /
        ADD packed.tar /opt/
        COPY . /context
        USER bob
        RUN printf "$WORD " > /opt/word && chown bob /opt/word && chmod 0 /opt/word
        USER root
        ENTRYPOINT ["bash", "-c", "sleep 0.2; echo entered > /entered; exec \\"$@\\"", "-"]
    """.replace("\n", "\r\n")
    context = context_of(tmp_path, dockerfile, answer="added ", **{".dockerignore": "answer"})
    with tarfile.open(context / "packed.tar", "w") as tar:
        tar.add(context / "answer", "added")

    async def trial():
        async with started(context) as one:
            files = await printed(one, "cat /uv /opt/added /opt/word /entered")
            assert files == "tool added argument entered\n"
            assert (
                await printed(one, 'echo "$PWD $OWN $HOME $WORD"') == "/srv kept and more /root \n"
            )
            # What dpkg and apt need.
            await printed(one, "chown bob:bob /uv && cat /etc/apt/apt.conf.d/99scoreledger")
            await printed(one, "test ! -e /context/answer -a ! -e /mine && >/mine")
            return one.description, await printed(one, "cat /random")

    first, second = await asyncio.gather(trial(), trial())
    assert first == second
    assert first[0].bases == {
        f"ubuntu:24.04@{registry.base}": registry.base,
        "ubuntu:24.04": registry.base,
        "mirror.example/tools/uv:1": tool,
    }


async def test_a_build_has_none_of_the_host_s_files_ports_or_variables(
    registry, tmp_path, monkeypatch
):
    (secret := tmp_path / "secret").write_text("the host's")
    with (
        socket.create_server(("127.0.0.1", 0)) as closed,
        socket.create_server(("127.0.0.1", 0)) as proxy,
    ):
        named, other = (f"127.0.0.1/{one.getsockname()[1]}" for one in (proxy, closed))
        monkeypatch.setenv("https_proxy", f"http://{named.replace('/', ':')}")
        monkeypatch.setenv("API_KEY", "the host's")
        dockerfile = f"""
            FROM ubuntu:24.04
            COPY . /
            RUN ! cat {secret} && ! cat /link && test -z "$API_KEY" && test -n "$https_proxy"
            RUN (: > /dev/tcp/{named}) && ! (: > /dev/tcp/{other})
            RUN cat /proc/[0-9]*/environ /proc/self/status > /seen; true
        """
        (context_of(tmp_path, dockerfile) / "link").symlink_to(secret)
        async with started(tmp_path / "environment") as environment:
            seen = await printed(environment, 'cat /seen && test -z "$https_proxy"')
    assert "the host's" not in seen
    may_mount = 1 << 21
    assert not int(re.search(r"CapBnd:\s*(\w+)", seen)[1], 16) & may_mount


@pytest.mark.thorough
async def test_a_tag_keeps_its_image_until_a_build_is_forced_and_a_replay_gets_its_own(
    registry, tmp_path
):
    (context := tmp_path / "environment").mkdir()

    async def version(name="mirror.example/moving:1", **options):
        async with started(context, name, **options) as environment:
            return await printed(environment, "cat /version"), environment.description.bases[name]

    old = registry.push("mirror.example/moving:1", registry.system, layer(tmp_path, version="1"))
    assert await version() == ("1", old)
    new = registry.push("mirror.example/moving:1", registry.system, layer(tmp_path, version="2"))
    assert await version(offline=True) == ("1", old)
    assert await version(force_build=True) == ("2", new)
    assert await version(base_images={"mirror.example/moving:1": old}, anonymous=True) == ("1", old)
    pinned = f"mirror.example/moving@{new}"  # a log cannot overrule the task's own digest
    assert await version(pinned, base_images={pinned: old}) == ("2", new)


@pytest.mark.thorough
async def test_a_base_image_s_user_is_refused_unless_root_may_take_its_place(registry, tmp_path):
    registry.push("mirror.example/user:1", registry.system, User="1000")
    context = context_of(tmp_path, "FROM mirror.example/user:1")
    with pytest.raises(InputError, match=r"other than root \(1000\)"):
        async with started(context):
            pass
    async with started(context, as_root=True) as environment:
        assert await printed(environment, "echo $UID $HOME") == "0 /home/bob\n"


@pytest.mark.thorough
async def test_here_documents_and_bind_mounts_are_built_or_the_version_is_named(registry, tmp_path):
    dockerfile = "FROM ubuntu:24.04\nRUN --mount=source=a,target=/a cat /a - <<A >/b\nfrom b\nA"
    context = context_of(tmp_path, dockerfile, a="mounted ")
    if buildah.is_recent():
        async with started(context) as environment:
            assert await printed(environment, "cat /b") == "mounted from b\n"
    else:
        with pytest.raises(SandboxBuildFailedError, match=r"line 2\): install buildah 1.33"):
            async with started(context):
                pass


@pytest.mark.parametrize(
    ("dockerfile", "options", "message"),
    [
        ("FROM ubuntu:none", {}, "cannot pull ubuntu:none: check the name.*manifest unknown"),
        ("FROM 127.0.0.1:{port}/a", {}, "cannot pull 127.*your network.*connection refused"),
        ("FROM ubuntu:24.04", {"offline": True}, "add --allow-network"),
        ("FROM ubuntu:24.04", {"base_images": {"ubuntu:24.04": "../a"}}, "is not a digest"),
        ("FROM ubuntu:24.04\nRUN echo no $((1+1)); exit 3", {}, "no 2\n(.|\n)*RUN echo.*status 3"),
    ],
    ids=range(5),
)
async def test_a_failure_names_its_cause_and_leaves_no_draft(
    registry, tmp_path, dockerfile, options, message
):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        context = context_of(tmp_path, dockerfile.format(port=unheard.getsockname()[1]))
        with pytest.raises(SandboxBuildFailedError, match=message):
            async with started(context, **options):
                pass
    assert not list(tmp_path.glob("cache/*/images/*.draft"))


@pytest.mark.thorough
def test_a_run_outlasts_a_killed_build_then_resumes_with_no_registry_or_cache(registry, project):
    ground, cache = Ground(project), project.root / "cache"
    test = "> /srv/verifying; sleep $HOLD; cat /etc/answer > /logs/verifier/reward.txt"
    task = ground.plain_task("real", test, '[verifier.env]\nHOLD = "${HOLD}"')
    wait = "RUN > /building; [[ $NO_PROXY != *wait* ]] || sleep 600"
    project.write(f"{task}/environment/Dockerfile", f"FROM ubuntu:24.04\nENV A=0.5\n{wait}")
    project.write(f"{task}/solution/solve.sh", "#!/bin/bash\necho $A > /etc/answer")
    project.start("run", task, "-a", "oracle", "--env", "bubblewrap", HOLD="600", NO_PROXY="wait")
    until(lambda: list(cache.glob("*/images/*.draft/builder/root/store/vfs/dir/*/building")), 120)
    kill_everything(project.root)

    command = project.start("resume", HOLD="600")
    until(lambda: list(project.lab.glob("work/*/work/verifying")) or not command.is_running, 120)
    assert command.is_running, command.err
    command.kill()
    assert not list(cache.glob("*/images/*.draft"))

    shutil.rmtree(cache)
    project.cli("resume", HOLD="0", CONTAINERS_REGISTRIES_CONF="/no/registries.conf")
    episode = project.episode()
    assert episode["reward"] == 0.5, episode["detail"]
    assert episode["setup"]["substitution"] is None
    assert episode["setup"]["base_images"] == {"ubuntu:24.04": registry.base}
    first, second = (event.body.setup.image for event in project.events("trial.started"))
    assert first == second
    assert re.fullmatch("sha256:[0-9a-f]{64}", first)


@pytest.mark.thorough
def test_a_stranger_s_replay_has_the_logged_base_though_its_tag_has_moved(registry, project):
    name, publisher = "docker.io/library/python:3.12-slim", Publisher(project)
    tools = small_system(project.root / "tools", "base64", "date", "tail", "wc", "mv")
    (tools / "answer").write_text("42")
    registry.push(name, registry.system, tools)
    publisher.task("read", "cat /answer", "cp /answer /app/")
    agent = {"name": "steady", "model_name": "openai/gpt-4o"}
    publisher.run(agent, harbor={"environment": {"image": "real"}})
    assert project.episode()["reward"] == 1, project.episode()["detail"]
    registry.push(name, registry.system)
    assert results(publisher.replayed("--allow-network")) == {"read": "reproduced"}
