"""`report` and `compare`: the scores of a lab, by group and by sweep, and B against A."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scoreledger.api.tables import Warn, When, open_database, select
from scoreledger.errors import InputError, did_you_mean
from scoreledger.projections import comparison
from scoreledger.projections.database import Database
from scoreledger.projections.headline import headlines
from scoreledger.projections.report import episode_report, trace_report
from scoreledger.projections.rows import Rows
from scoreledger.projections.selection import Selection

_BUILT_IN_KINDS = {"episode": episode_report, "trace": trace_report, "headline": headlines}


@dataclass(frozen=True)
class ProjectionRows:
    """Some rows of a custom projection, and how many it has in all."""

    name: str
    rows: Rows
    total: int


@dataclass(frozen=True)
class Report:
    """Selected episodes of one reading of the log. Each part is computed when it is asked for."""

    database: Database
    selection: Selection

    def kind_named(self, name: str) -> str:
        """The kind of rows that a user means by `name`."""
        kind = name.strip().lower()
        if kind in _BUILT_IN_KINDS or kind in self.database.custom.files:
            return kind
        known = [*_BUILT_IN_KINDS, *self.database.custom.names]
        fix = did_you_mean(name, known, f"choose from {', '.join(known)}")
        raise InputError(f"no --kind {name!r}: {fix}")

    def rows(self, kind: str) -> Rows:
        """Groups of rewards ("episode") or of submissions' scores ("trace"), a "headline" for each
        sweep and agent, or all of the custom projection of that name."""
        if compute := _BUILT_IN_KINDS.get(kind):
            return self.database.summary(compute, self.selection)
        custom = self.database.narrowed(self.selection)
        if not custom.make(kind):
            raise InputError(custom.problems[kind])
        return self.database.rows(custom.query(kind))

    def projections(
        self, span: range, only: str | None = None
    ) -> tuple[list[ProjectionRows], list[str]]:
        """The rows in `span` of each custom projection, and why the broken ones are left out."""
        database, custom = self.database, self.database.narrowed(self.selection)
        if only is not None and only not in custom.files:
            raise InputError(f"the lab has no projection {only!r}")
        tables = []
        for name in filter(custom.make, [only] if only else custom.names):
            query = custom.query(name)
            try:
                rows = database.rows(f"{query} LIMIT {len(span)} OFFSET {span.start}")
                [(total,)] = database.rows(f"SELECT count(*) FROM ({query})").values
            except InputError as error:
                custom.problems[name] = f"{name}: {error}"
            else:
                tables.append(ProjectionRows(name, rows, total))
        return tables, list(custom.problems.values())


def report(
    lab: str,
    *,
    sweep: str | None = None,
    tags: Sequence[str] = (),
    by: Sequence[str] = (),
    reward: str | None = None,
    as_of: When = None,
    for_others: bool = False,
    allow: Iterable[str] = (),
    warn: Warn | None = None,
) -> Report:
    """`tags` are NAME=VALUE filters, and `by` names the tags to group by as well.

    A report `for_others` withholds the scorers' notes, and is refused if its episodes hold what
    looks like a secret, unless `allow` has that finding's id.
    """
    database = open_database(lab, as_of, reward=reward, for_others=for_others, warn=warn)
    selection = select(database, sweep, tags, by)
    if for_others:
        from scoreledger.api.secret_check import check_episodes

        check_episodes(lab, selection.episodes, allow)
    return Report(database, selection)


def compare(
    lab: str,
    a: str,
    b: str,
    *,
    as_harbor: bool = False,
    reward: str | None = None,
    as_of: When = None,
    warn: Warn | None = None,
) -> comparison.Comparison:
    """Each side is a sweep, an agent, a model or NAME=VALUE, or several of those with commas.

    Failures that were not the agent's fault are left out, unless they count `as_harbor`.
    """
    database = open_database(lab, as_of, reward=reward, warn=warn)
    return comparison.compare(database, a, b, as_harbor=as_harbor)
