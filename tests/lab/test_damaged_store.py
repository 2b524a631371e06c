"""Damage to a real server's store files."""

import re
import shutil

import pytest

from scoreledger import VerificationError
from tests.support.project import Project

AGENT = """
    submit(0.25)
    (WORK / "file").write_text("a snapshot's content")
    submit(0.75)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"))
    project.cli("run", project.task(), *project.local(AGENT))
    return project.lab


@pytest.fixture
def project(project, finished):
    shutil.copytree(finished, project.lab)
    return project


def edit(project, stream, change):
    [block] = project.lab.glob(f"store/**/SCORELEDGER_{stream}/msgs/*.blk")
    content = block.read_bytes()
    assert change(content) != content
    block.write_bytes(change(content))


def flip(content, position):
    return content[:position] + bytes([content[position] ^ 0x10]) + content[position + 1 :]


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content.replace(b'"reward":0.75', b'"reward":99.0'),
        lambda content: flip(content, len(content) // 2),
        lambda content: content[:-5],
        lambda content: content[: len(content) // 2],
    ],
    ids=["edited reward", "flipped byte", "cut within the last message", "cut in half"],
)
def test_verify_names_the_place_and_nothing_prints_or_writes_past_it(project, change):
    edit(project, "EVENTS", change)
    line = project.error("verify", code=1)
    assert re.search(r"event \d+ \([a-z.]+\) of (lab|episode|sweep)", line)
    assert project.error("report", code=1) == line
    assert "event " in project.error("run", "circle-packing", "--fake", code=1)


def test_a_flipped_byte_shows_wherever_it_is(project, finished):
    [block] = finished.glob("store/**/SCORELEDGER_EVENTS/msgs/*.blk")
    size = block.stat().st_size
    for position in (0, 5, 14, 21, *range(40, size, size // 8), size - 1):
        shutil.rmtree(project.lab)
        shutil.copytree(finished, project.lab)
        edit(project, "EVENTS", lambda content, at=position: flip(content, at))
        with pytest.raises(VerificationError):
            project.events()


def test_what_follows_a_damaged_length_is_kept(project):
    project.cli("verify")
    assert not (project.lab / "damaged").exists()
    edit(project, "EVENTS", lambda content: flip(content, 2))
    project.error("verify", code=1)
    [copy] = (project.lab / "damaged").iterdir()
    assert b'"reward":0.75' in copy.read_bytes()


@pytest.mark.parametrize(
    ("stream", "text", "field"),
    [("BLOBS", b"a snapshot's content", "work_tree"), ("HIDDEN", b"def grade", "private_tree")],
)
def test_verify_names_the_event_whose_blob_is_damaged(project, stream, text, field):
    edit(project, stream, lambda content: flip(content, content.index(text)))
    assert f" in the {field} of event" in project.error("verify", code=1)


def test_a_lab_rolled_back_with_its_checkpoint_fails_against_a_published_one(project, finished):
    key = project.cli("key").out.strip()
    project.cli("run", "circle-packing", "--fake")
    published = shutil.copy(project.lab / "checkpoint", project.root)
    proof = ("verify", "--key", key, "--checkpoint", published)
    assert "match the given checkpoint" in project.cli(*proof).out

    shutil.rmtree(project.lab)
    shutil.copytree(finished, project.lab)
    assert "the signer is unchecked" in project.cli("verify").out
    assert "tail is lost" in project.error(*proof, code=1)
    assert "not signed by the key" in project.error("verify", "--key", "1" * 64, code=1)


@pytest.mark.parametrize("stream", ["EVENTS", "HIDDEN"])
def test_a_server_killed_while_it_made_a_stream_leaves_no_trace(project, finished, stream):
    shutil.rmtree(project.lab)
    [settings] = finished.glob(f"store/**/SCORELEDGER_{stream}/meta.inf")
    half_made = project.lab / settings.parent.relative_to(finished)
    (half_made / "msgs").mkdir(parents=True)
    shutil.copy(settings, half_made)  # its checksum, meta.sum, was never written
    project.cli("run", project.task(), *project.local(AGENT))
    project.cli("verify")


def test_a_lost_store_is_no_empty_lab(project):
    shutil.rmtree(project.lab / "store")
    assert "tail is lost" in project.error("report", code=1)
