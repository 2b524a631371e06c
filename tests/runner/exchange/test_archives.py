"""Jobs that come as a zip or a tar file, and archives that are meant to do harm."""

import gzip
import stat
import struct
import tarfile
import zipfile

import pytest

from scoreledger import InputError
from scoreledger.api.import_results import import_results
from scoreledger.api.unpacked import unpacked
from scoreledger.lab.folder import LabFolder
from scoreledger.runner.exchange.archives import unpack
from scoreledger.runner.exchange.find_jobs import discover, is_archive, is_ours
from scoreledger.runner.exchange.harbor_import import read_job
from tests.fuzz.memory_lab import import_twice
from tests.support.boards import Maintainer
from tests.support.jobs import Job, write
from tests.support.sent_results import as_eval, files_of, inspect_log, tarred, zipped


def night(folder):
    job = Job(folder / "night")
    job.trial("a", 1, files={"agent/out.txt": "said"})
    job.trial("b", 0)
    return job.finish()


def from_a_mac(job):
    files = files_of(job, "night/")
    return files | {f"__MACOSX/{name}": one for name, one in files.items()} | {"._a.eval": b"\0"}


def from_windows(job):
    return {name.replace("/", "\\"): one for name, one in files_of(job, "night/").items()}


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("night.zip", lambda job: zipped(files_of(job))),
        ("Archive.ZIP", lambda job: zipped(from_a_mac(job))),
        ("sent.zip", lambda job: zipped(from_windows(job))),
        (
            "night.tar.gz",
            lambda job: tarred({".": {"type": tarfile.DIRTYPE}} | files_of(job, "./")),
        ),
        ("download", lambda job: tarred(files_of(job, "home/me/jobs/night/"), "")),
    ],
)
def test_an_archive_is_the_job_that_it_holds(tmp_path, name, pack):
    plain = night(tmp_path)
    path = write(tmp_path / "sent" / name, pack(plain))
    assert not is_ours(path)
    with unpacked(path) as folder:
        found = discover(folder)
        assert len(found) == 1
        jobs = [read_job(*one) for one in (found.jobs | discover(plain).jobs).items()]
        state = import_twice(jobs)
    assert not folder.exists()
    assert [sweep.plan.name for sweep in state.sweeps.values()] == ["night"]
    assert [one.current.ending.reward for one in state.episodes.values()] == [1, 0]


def test_a_bundle_and_an_inspect_log_are_not_unpacked(tmp_path):
    bundle = write(tmp_path / "a.zip", zipped({"bundle.json": "{}", "../job/result.json": ""}))
    assert (is_ours(bundle), is_archive(bundle)) == (True, False)
    for name in ("a.eval", "a.eval.zip"):
        log = write(tmp_path / name, as_eval(inspect_log()))
        assert (is_ours(log), is_archive(log), discover(log).logs) == (False, False, [log])


def zip_link():
    link = zipfile.ZipInfo("job/result.json")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped({link: "../../outside"})


def tar_member(kind):
    return tarred({"job/a": b"", "job/b": {"type": kind, "linkname": "../outside"}})


def tar_with_a_long_header():
    header = tarfile.TarInfo("long")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2**32
    return gzip.compress(header.tobuf(tarfile.GNU_FORMAT))


def tar_with_a_damaged_header():
    data = bytearray(tarred({"a": b"1", "b": b"2"}, ""))
    data[1024] ^= 1
    return bytes(data)


def zip_that_understates():
    data = bytearray(zipped({"a": bytes(2**20)}))
    struct.pack_into("<L", data, data.rindex(b"PK\1\2") + 24, 10)
    return bytes(data)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: zipped({"a": "", "job/../../outside": "x"}), "leads out of it"),
        (lambda: zipped({"..\\outside": "x"}), "leads out of it"),
        (lambda: zipped({"C:\\outside": "x"}), "leads out of it"),
        (lambda: tarred({"a": b"", "../outside": b"x"}), "leads out of it"),
        (zip_link, "is a link"),
        (lambda: tar_member(tarfile.SYMTYPE), "is a link"),
        (lambda: tar_member(tarfile.LNKTYPE), "is a link"),
        (lambda: tar_member(tarfile.FIFOTYPE), "is a device or pipe"),
        (lambda: zipped({"a": "", "a/b": ""}), "both a file and a folder"),
        (lambda: zipped({"a": "x"}, zipfile.ZIP_BZIP2), "another method than deflate"),
        (tar_with_a_long_header, "headers are too large"),
        (tar_with_a_damaged_header, "damaged"),
        (lambda: tarred({"a": b"1"})[:-4], "truncated"),
        (lambda: gzip.compress(b"no tar file" * 100), "not an archive"),
    ],
)
def test_a_bad_archive_is_refused_before_anything_is_written(tmp_path, make, said):
    path = write(tmp_path / "sent", make())
    with pytest.raises(InputError, match=said):
        unpack(path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def test_an_absolute_path_is_refused(tmp_path):
    path = write(tmp_path / "sent", tarred({str(tmp_path / "outside"): b"x"}))
    with pytest.raises(InputError, match="leads out of it"):
        unpack(path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def test_a_member_gives_no_more_than_it_declares(tmp_path):
    with pytest.raises(InputError, match="damaged"):
        unpack(write(tmp_path / "sent", zip_that_understates()), tmp_path / "out")
    assert (tmp_path / "out" / "a").stat().st_size <= 10


@pytest.mark.parametrize(
    ("name", "content", "given", "said"),
    [
        ("a.zip", zipped({"job/result.json": "{}"})[:-9], "a.zip", "a.zip is cut short"),
        ("a.csv", "task,reward", "a.csv", "is not a file of results: name a Harbor job"),
        ("a.zip", zipped({"notes.txt": ""}), "a.zip", r"no results in \S+/a.zip or"),
        ("a.zip", zipped({"lab/judge.pub": ""}), "a.zip", "holds a lab or a bundle"),
        ("in/a.tgz", tarred({"a": b""}), "in", "one archive at a time, such as a.tgz"),
    ],
    ids=range(5),
)
def test_what_holds_no_results_says_what_to_do(tmp_path, name, content, given, said):
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=said):
        import_results(LabFolder.at(tmp_path / "lab"), tmp_path / given)
    assert not (tmp_path / "lab").exists()


@pytest.mark.thorough
def test_a_zipped_job_is_ranked_but_not_published(project):
    maintainer = Maintainer(project, plain=True)
    maintainer.rule("evidence", "signed = false")
    job = maintainer.job("job", [[1, 0], 1]).finish()
    write(project.root / "sent" / "job.zip", zipped(files_of(job, "job/")))
    project.cli("leaderboard", "build", "sent", "--rules", "rules.toml", "--output", "site")
    assert [path.suffix for path in project.root.glob("site/entries/*")] == [".html"]
    assert maintainer.check("sent/job.zip").score == 0.75
