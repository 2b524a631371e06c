import io
import tarfile

from scoreledger.runner.environments.transfer import pack, unpack


def test_nothing_is_written_outside_the_folder_or_through_a_link(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "tar", "w") as tar:
        link = tarfile.TarInfo("./link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        tar.addfile(link)
        for name in ("link/file", "link", "../outside/file", f"{outside}/file", "./kept"):
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.uid = 1, 0o4755, 7
            tar.addfile(member, io.BytesIO(b"x"))
    owners = unpack(tmp_path / "tar", folder := tmp_path / "folder", links=True)
    assert list(outside.iterdir()) == []
    assert sorted(path.name for path in folder.iterdir()) == ["kept", "link"]
    assert (folder / "kept").stat().st_mode & 0o7777 == 0o755

    pack(folder, tmp_path / "again", owners)
    with tarfile.open(tmp_path / "again") as tar:
        assert {member.name: member.uid for member in tar} == {"kept": 7, "link": 0}
