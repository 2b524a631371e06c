"""Labs with packs: `gc` on blobs that share a message with others which stay, and a resume."""

import pytest

from scoreledger import Lab
from scoreledger.lab import repack, shrink
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.repack import packed_sizes
from tests.support.bundles import verify
from tests.support.grep import files_with
from tests.support.processes import until

MANY_FILES = """
    import time
    for n in range(144):
        (WORK / f"{n:03}").write_text(f"content of file {n:03}")
    time.sleep(0.15)  # so that all are read in one pass, in the order of their names
    snapshot()
    for n in (*range(48), 60, 143):
        (WORK / f"{n:03}").unlink()
    submit(0.5)
"""


class KilledError(Exception):
    pass


def test_only_what_was_dropped_or_redacted_leaves_its_pack(project, monkeypatch):
    def held():
        stored = b"".join(path.read_bytes() for path in project.lab.glob("store/**/*.blk"))
        return [n for n in range(144) if f"content of file {n:03}".encode() in stored]

    def kill_after_first_copy(point):
        if point == "gc.marked" and len(refs := packed()) > len(set(refs)):
            raise KilledError

    def packed():
        return [ref for ref, _ in packed_sizes(LabFolder(project.lab))]

    project.cli("run", project.task(), *project.local(MANY_FILES))
    lab = Lab(project.lab)
    with pytest.warns(match="gc --keep-snapshots"):
        lab.redact(containing="content of file 100", reason="a leak")
    assert len(packed()) == len(held()) == 144

    monkeypatch.setattr(repack, "_ROOM_TO_CUT_BYTES", 2**60)  # so each round copies one pack
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(shrink.fault_injection, "reached", kill_after_first_copy)
        lab.gc(yes=True)
    verify(project.lab)
    lab.gc(yes=True)

    staying = [n for n in range(48, 143) if n not in (60, 100)]
    assert held() == staying
    assert len(packed()) == len(staying)
    assert not files_with(project.lab, "content of file 100")
    verify(project.lab)
    assert not any(part.goes and part.part != "cache/" for part in lab.gc(dry_run=True).parts)


@pytest.mark.thorough
def test_a_resume_restores_from_packs_and_deletes_the_folder_that_it_replaces(project):
    agent = project.start_puppet("run", project.task())
    files = {f"{n}": f"content {n}" for n in range(100)}
    for name, text in files.items():
        (agent.work / name).write_text(text)
    agent.call("/snapshot", b"")
    (agent.work / "later").write_text("never in a snapshot")
    agent.command.kill()
    agent = project.resume_puppet()
    assert {path.name: path.read_text() for path in agent.work.iterdir()} == files
    until(lambda: not any((agent.work.parent / "spool").iterdir()))
    agent.finish()
    assert len(list(packed_sizes(LabFolder(project.lab)))) == 96
    assert not files_with(project.lab, "never in a snapshot")
