"""Work for crash tests in labs that hold something already: corrections, `gc`, and more runs."""

import shutil
from contextlib import suppress

from scoreledger import Lab
from scoreledger.api.verify import open_source
from scoreledger.files import fsync
from scoreledger.lab.cache import saved_position
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.space import log_bytes, size_of
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import find_note
from tests.support.bundles import verify
from tests.support.crashes.episodes import Submitter
from tests.support.crashes.trial import READER, Workload
from tests.support.golden import GOLDEN
from tests.support.grep import files_with

_SECRET = "hunter2-hunter2"
_EPISODES, _SUBMISSIONS = 6, 12
# It leaks into its script, an event, a blob of several chunks, a verdict and its own output.
_LEAKY = f"""
    print("{_SECRET}")
    for step in range({_SUBMISSIONS}):
        submit(step)
    for step in range(4):
        (WORK / "model").write_bytes(os.urandom(400_000))
        for n in range(90 if step == 0 else 70):  # enough to be packed, and some of them stay
            (WORK / str(n)).write_bytes(os.urandom(100))
        snapshot()
    if not os.path.exists("leaked"):
        open("leaked", "w").close()
        submit("size " + "{_SECRET}" * 60_000)
        submit("return dict(reward=0, reason='{_SECRET}')")
"""
_REDACT = ("redact", "--containing", _SECRET, "--reason", "a leak")
_READ = ("sql", "SELECT count(*) FROM episodes")
_ALL_ROWS = [f"FROM {table} ORDER BY ALL" for table in ("episodes", "submissions", "snapshots")]


def make_finished_lab(project):
    project.cli("run", project.task(), "-n", _EPISODES, "--concurrent", 1, *project.local(_LEAKY))
    project.write("published", Lab(project.lab).checkpoint())


def copy_lab(source, project):
    shutil.copytree(source, project.lab)
    trust(LabFolder(project.lab))


def _times_of(folder, *patterns):
    found = []
    with suppress(FileNotFoundError):
        for pattern in patterns:
            found += [(path, path.stat().st_mtime_ns) for path in folder.glob(pattern)]
    return frozenset(found)


class _Command(Workload):
    """On a copy of the project at `finished`, which `make_finished_lab` has filled."""

    def __init__(self, project, finished):
        self._project = project
        self._published = find_note((finished / "published").read_text(), "the old checkpoint")
        self._interruptions = 0
        copy_lab(finished / "lab", project)

    def next_moment(self, kind, rng):
        """After a few changes to the lab's files."""
        seen, changes = set(), rng.randint(2, self.changes)
        return lambda: seen.add(self._files()) or len(seen) > changes

    def check_interrupted(self, started):
        """Every other time, so that both a reader and the command meet what a blow has left."""
        assert started.leftovers() == []
        self._interruptions += 1
        if self._interruptions % 2:
            self._verify()

    def _verify(self):
        return verify(self._project.lab, None, self._published)

    def _files(self):
        return _times_of(self._project.lab, "store/**/*.blk", "run/*.ports", "*")


class Regrade(_Command):
    command = ("regrade", "--task", "numbers", "--reason", "lower is better")
    changes = 8

    def __init__(self, project, finished):
        super().__init__(project, finished)
        self._before = project.column("SELECT reward FROM episodes")
        project.task()
        project.write(
            "numbers/tests/score.py",
            """
            def grade(path):
                sum(range(100_000))
                return {"reward": 100 - int(text) if (text := path.read_text()).isdigit() else 0}
            """,
        )

    def _verify(self):
        """Each episode is regraded whole or not at all."""
        super()._verify()
        rows = self._project.sql(
            "SELECT reward, list(score ORDER BY n) AS scores FROM episodes "
            f"JOIN submissions USING (episode_id) WHERE n < {_SUBMISSIONS} GROUP BY episode_id, 1"
        )
        old = list(range(_SUBMISSIONS))
        for row in rows:
            assert row["reward"] in (100, *self._before), row
            assert row["scores"] == ([100 - n for n in old] if row["reward"] == 100 else old), row
        return [row["reward"] for row in rows]

    def check(self, finished, blows):
        assert finished.code == 0, finished
        assert self._verify() == [100] * _EPISODES
        regraded = self._project.column("SELECT 1 FROM corrections WHERE kind = 'regraded'")
        assert len(regraded) == _EPISODES


class Redact(_Command):
    command = _REDACT
    changes = 6

    def __init__(self, project, finished):
        super().__init__(project, finished)
        assert files_with(project.lab / "logs", _SECRET)

    def check(self, finished, blows):
        """A blow may have come when all was done."""
        assert finished.code == 0 or "redacted already" in finished.err, finished
        logged = self._verify().replay.state.redactions
        assert sum(len(one.refs) for one in logged) == 4
        assert sum(len(one.episodes) for one in logged) == _EPISODES
        assert _SECRET not in str(self._project.sql("FROM submissions"))

    def _verify(self):
        """Once the log has the redaction, only the store may hold the text."""
        lab, verified = self._project.lab, super()._verify()
        copies = [path for path in files_with(lab, _SECRET) if lab / "store" not in path.parents]
        assert not (verified.replay.state.redacted and copies), copies
        return verified


def make_redacted_lab(project):
    make_finished_lab(project)
    project.cli(*_REDACT)


class Gc(_Command):
    """`finished` was filled by `make_redacted_lab`."""

    command = ("gc", "--yes")
    changes = 20

    def __init__(self, project, finished):
        super().__init__(project, finished)
        self._submissions = project.sql("FROM submissions")

    def check(self, finished, blows):
        assert finished.code == 0, finished
        project = self._project
        assert not files_with(project.lab, _SECRET)
        assert size_of(project.lab / "store") < 500_000 * _EPISODES
        self._verify()
        assert project.sql("FROM submissions") == self._submissions
        assert len(project.events(ev.SnapshotsDropped.TYPE)) == _EPISODES


class Upgrade(Submitter):
    """The first run in the golden lab of format 1. Its first blow comes with the first write."""

    def __init__(self, project, **options):
        golden = GOLDEN / "format-1"
        shutil.unpack_archive(golden / "lab.tar.gz", project.root / "golden", filter="data")
        copy_lab(project.root / "golden" / "lab", project)
        source = open_source(project.lab, str(golden / "published.txt"), golden / "published.txt")
        super().__init__(project, published=(source.key, *source.published), **options)
        self._old_events = self._in_store(b'"version":1,')
        self._old_bytes = log_bytes(LabFolder(project.lab))

    def next_moment(self, kind, rng):
        later = super().next_moment(kind, rng)
        return later if self._has_grown() else self._has_grown

    def check(self, finished, blows):
        super().check(finished, blows)
        assert self._in_store(b'"version":1,') == self._old_events > 0
        assert self._in_store(b'"version":2,')

    def _has_grown(self):
        return log_bytes(LabFolder(self._project.lab)) > self._old_bytes


def make_large_lab(project):
    """It ends just short of the size at which a run next has its cache brought up to date."""
    project.cli("run", project.task(), "--fake", "-n", 200)
    project.cli("run", "numbers", *project.local("for n in range(1850): submit(n)"))
    project.write("published", Lab(project.lab).checkpoint())


class InLargeLab(Submitter):
    """Blows come while the lab has a saved state to start from, or while a reader writes one."""

    def __init__(self, project, large):
        copy_lab(large / "lab", project)
        published = find_note((large / "published").read_text(), "the old checkpoint")
        super().__init__(project, published=(None, published))
        self._lab = LabFolder(project.lab)
        self._read()

    def next_moment(self, kind, rng):
        if self.reader:
            self.reader.finish(None)  # it may have met a blow, but it shows no traceback
        if kind == READER or rng.random() < 0.5:
            return self._while_cache_is_written(super().next_moment(kind, rng), rng.randint(1, 4))
        if saved_position(self._lab) is None:  # a power cut has taken it
            self._read()
        for path in self._lab.cache.iterdir():
            fsync(path)  # as the kernel would have done in half a minute
        return super().next_moment(kind, rng)

    def check(self, finished, blows):
        """The tables are the same with the cache that the blows have left, and with none."""
        super().check(finished, blows)
        cached = list(map(self._project.sql, _ALL_ROWS))
        shutil.rmtree(self._lab.cache)
        assert list(map(self._project.sql, _ALL_ROWS)) == cached

    def _read(self):
        self._project.cli(*_READ)
        assert saved_position(self._lab) is not None

    def _while_cache_is_written(self, has_progressed, changes):
        """A reader extends it only once there is a new checkpoint."""
        seen, old = set(), self._lab.checkpoint.read_bytes()

        def is_due():
            if not seen:
                if not has_progressed() or self._lab.checkpoint.read_bytes() == old:
                    return False
                self.reader = self._project.start(*_READ)
            seen.add(_times_of(self._lab.cache, "*"))
            if len(seen) <= changes and self.reader.is_running:
                return False
            self.keep_working()
            return True

        return is_due
