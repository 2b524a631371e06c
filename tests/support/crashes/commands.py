"""`regrade`, `redact`, `gc` and the first run in a lab of format 1, as work for crash tests."""

import shutil
from contextlib import suppress

from scoreledger import Lab
from scoreledger.api.verify import open_source
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.space import log_bytes, size_of
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import find_note
from tests.support.bundles import verify
from tests.support.crashes.episodes import Submitter
from tests.support.crashes.trial import Workload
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
        snapshot()
    if not os.path.exists("leaked"):
        open("leaked", "w").close()
        submit("size " + "{_SECRET}" * 60_000)
        submit("return dict(reward=0, reason='{_SECRET}')")
"""
_REDACT = ("redact", "--containing", _SECRET, "--reason", "a leak")


def make_finished_lab(project):
    project.cli("run", project.task(), "-n", _EPISODES, "--concurrent", 1, *project.local(_LEAKY))
    project.write("published", Lab(project.lab).checkpoint())


def copy_lab(source, project):
    shutil.copytree(source, project.lab)
    trust(LabFolder(project.lab))


class _Command(Workload):
    """On a copy of the project at `finished`, which `make_finished_lab` has filled."""

    def __init__(self, project, finished):
        self._project = project
        self._published = find_note((finished / "published").read_text(), "the old checkpoint")
        self._interruptions = 0
        copy_lab(finished / "lab", project)

    def next_moment(self, rng):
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
        found, lab = [], self._project.lab
        with suppress(FileNotFoundError):
            for path in (*lab.glob("store/**/*.blk"), *lab.glob("run/*.ports"), *lab.glob("*")):
                found.append((path, path.stat().st_mtime_ns))
        return frozenset(found)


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
        project.sql("FROM submissions")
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

    def __init__(self, project, steps, **options):
        golden = GOLDEN / "format-1"
        shutil.unpack_archive(golden / "lab.tar.gz", project.root / "golden", filter="data")
        copy_lab(project.root / "golden" / "lab", project)
        source = open_source(project.lab, str(golden / "published.txt"), golden / "published.txt")
        super().__init__(project, steps, published=(source.key, *source.published), **options)
        self._old_events = self._in_store(b'"version":1,')
        self._old_bytes = log_bytes(LabFolder(project.lab))

    def next_moment(self, rng):
        later = super().next_moment(rng)
        return later if self._has_grown() else self._has_grown

    def check(self, finished, blows):
        super().check(finished, blows)
        assert self._in_store(b'"version":1,') == self._old_events > 0
        assert self._in_store(b'"version":2,')

    def _has_grown(self):
        return log_bytes(LabFolder(self._project.lab)) > self._old_bytes
