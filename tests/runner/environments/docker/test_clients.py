"""The `docker` command that is installed, of whichever version, against a scripted engine."""

import json
import shutil
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from scoreledger.runner.environments.docker.environment import _LOST
from scoreledger.system import docker_engine, docker_images
from scoreledger.system.docker_engine import EngineError, docker
from scoreledger.system.docker_images import Recipe
from tests.support.endpoint import JsonHandler, endpoint

pytestmark = pytest.mark.skipif(not shutil.which("docker"), reason="Docker's client is missing")

IMAGE = "sha256:" + "1" * 64
# A real buildx would need BuildKit behind it.
BUILDX = """
import json, sys
if "docker-cli-plugin-metadata" in sys.argv:
    print(json.dumps({"SchemaVersion": "0.1.0", "Vendor": "a test"}))
elif "--help" in sys.argv:
    print("      --builder string   Override the builder\\n      --load   Shorthand for --output")
else:
    open(sys.argv[0] + ".words", "w").write(json.dumps(sys.argv[1:]))
"""


@pytest.fixture
def engine(monkeypatch, tmp_path):
    """Gives the query of the last POST to each route."""
    posted = {}

    class Engine(JsonHandler):
        def do_GET(self):
            self.answer(200 if self.path.endswith("/_ping") else 404, "text/plain", "")

        do_HEAD = do_GET

        def do_POST(self):
            if size := self.headers["Content-Length"]:
                self.rfile.read(int(size))
            else:
                while self.rfile.readline() != b"0\r\n":
                    pass
                self.rfile.readline()
            url = urlsplit(self.path)
            posted[url.path.rpartition("/")[2]] = parse_qs(url.query)
            self.answer(200, "application/json", json.dumps({"Id": IMAGE}))

    monkeypatch.setattr(docker_engine, "_helps", {})
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("DOCKER_API_VERSION", "1.44")
    with endpoint(Engine) as url:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{urlsplit(url).netloc}")
        yield posted


async def test_an_engine_that_has_gone_is_not_taken_for_the_command_s_own_failure(
    monkeypatch, tmp_path
):
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    with pytest.raises(EngineError) as raised:
        await docker("exec", "container", "true")
    assert _LOST.search(str(raised.value))
    assert _LOST.search("failed to connect to the docker API at unix:///s; check if the path")


async def test_a_commit_does_not_pause_and_uses_no_deprecated_option(engine):
    printed = await docker("commit", await docker_engine.no_pause_option(), "container", "saved")
    assert printed == IMAGE
    assert engine["commit"]["pause"] == ["0"]


async def test_the_legacy_builder_gets_no_option_that_it_lacks(engine, project, monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    dockerfile = project.write("context/Dockerfile", "FROM base")
    name = await docker_images.build_image(
        Recipe(dockerfile.parent, dockerfile, has_local_base=True)
    )
    assert engine["build"]["t"][0].endswith(name)


@pytest.mark.parametrize("has_local_base", [False, True])
async def test_another_builder_s_image_is_loaded(engine, project, monkeypatch, has_local_base):
    plugin = project.write("config/cli-plugins/docker-buildx", f"#!{sys.executable}{BUILDX}")
    plugin.chmod(0o755)
    project.write("config/config.json", '{"aliases": {"builder": "buildx"}}')
    monkeypatch.delenv("DOCKER_BUILDKIT", raising=False)
    monkeypatch.setenv("BUILDX_BUILDER", "in-a-container")
    dockerfile = project.write("context/Dockerfile", "FROM base")
    await docker_images.build_image(Recipe(dockerfile.parent, dockerfile, (), has_local_base))
    words = json.loads(plugin.with_suffix(".words").read_text())
    assert "--load" in words
    assert ("--builder=default" in words) == has_local_base
