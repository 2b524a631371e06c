"""What a page's scores rest on: the log's key and checkpoint, and how far each score is proved.

The top of each page gives the log's key, whether you checked it with `--key`, and the checkpoint.
For a lab, that covers the events, and an episode's page checks its stored files. A bundle must pass
all of `verify` before anything is shown.

The page also counts its scores by their evidence. They are "recomputed" only under `view --audit`,
and "replayed" only under `view --replay`, which usually needs `--allow-network`. Both options run
one audit before the address is printed, so later scores and regrades are not covered. An episode's
page has its result, and the diff of a replay that diverged.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from scoreledger.api.reports import Report
from scoreledger.api.verify import verify
from scoreledger.judge.audit.findings import PROVING, Comparison
from scoreledger.lab.reader import Source
from scoreledger.ledger.checkpoints import Note
from scoreledger.projections.database import Database, DatabaseWatcher
from scoreledger.projections.transcripts.messages import Transcripts

if TYPE_CHECKING:
    from scoreledger.api.audit import AuditResult

# In the order in which a page names them.
KINDS = (
    *("mismatched", "recomputed", "replayed"),
    *("judged", "replayable", "reported", "simulated"),
)
_BY_AUDIT = {"mismatch": "mismatched", "matches": "recomputed", "reproduced": "replayed"}


class Grading(NamedTuple):
    """A retry or a regrade makes a new one, which an earlier audit says nothing of."""

    episode_id: str
    tries: int
    regrades: int


type Audited = Mapping[Grading, Comparison]


@dataclass(frozen=True)
class ScoreBasis:
    key: str
    is_key_checked: bool  # against one that the reader gave
    checkpoint: Note
    later_events: int  # which only their signatures vouch for
    has_checked_files: bool
    scores: dict[str, int]  # by each of KINDS


class VerifiedTables(DatabaseWatcher):
    """Tables need only a log's events. A stranger's bundle must also hold the right files."""

    def __init__(self, source: Source, reward: str | None = None) -> None:
        super().__init__(source, reward)
        self.audited: Audited | None = None
        self.replays: Transcripts = {}
        self._verified: str | None = None

    def current(self) -> tuple[str, Database | None]:
        version, database = super().current()
        if version != self._verified:
            verify_if_bundle(self.source)
            if database and isinstance(self.source.place, Path):
                self.audited, self.replays = None, {}  # any audit was of another file
                database.rows("FROM transcripts LIMIT 0")  # with no cache, a page would wait
            self._verified = version
        return version, database


def verify_if_bundle(source: Source) -> None:
    if isinstance(source.place, Path):
        verify(source)


def audited_gradings(result: "AuditResult") -> Audited:
    """A reward is proved only with every score that it was chosen from."""
    found: dict[Grading, Comparison] = {}
    for id_, episode in result.details.items():
        if graded := [one for one in episode.gradings if one.grade and one.reward]:
            last = graded[-1]
            regrades = sum(bool(one.regrade) and one.of is last.of for one in graded)
            comparisons = (one.comparison for one in reversed(last.findings))
            found[Grading(id_, last.of.start.try_number + 1, regrades)] = min(
                comparisons, key=lambda one: (one.result != "mismatch", one.result in PROVING)
            )
    return found


def score_basis(source: Source, report: Report, audited: Audited | None = None) -> ScoreBasis:
    """For a bundle, after `verify_if_bundle`."""
    database = report.database
    database.rows("""
        CREATE TEMP TABLE IF NOT EXISTS _signer AS
        SELECT
            (SELECT arg_max(body ->> 'public_key', seq) FROM events
                WHERE chain = 'lab' AND type IN ('lab.created', 'key.rotated')),
            (SELECT max(seq) + 1 FROM events)
    """)
    [(key, events)] = database.rows("FROM _signer").values
    rewards = database.rows(f"""
        SELECT episode_id, tries, regrades, CASE
            WHEN evidence IN ('judged', 'simulated') THEN evidence
            WHEN evidence = 'reported' AND model_calls > 0 THEN 'replayable'
            ELSE 'reported'
        END
        FROM episodes WHERE {report.selection.condition} AND reward IS NOT NULL
    """).values
    results = {grading: one.result for grading, one in (audited or {}).items()}
    counts = Counter(_BY_AUDIT.get(results.get(Grading(*one), ""), kind) for *one, kind in rewards)
    checkpoint = database.as_of if isinstance(database.as_of, Note) else database.anchor
    assert checkpoint is not None
    return ScoreBasis(
        key=key,
        is_key_checked=source.key is not None,
        checkpoint=checkpoint,
        later_events=max(events - checkpoint.checkpoint.size, 0),
        has_checked_files=isinstance(source.place, Path),
        scores={kind: counts[kind] for kind in KINDS},
    )
