"""The reports of a lab or a bundle: `status`, `report`, `failures` and `compare`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from scoreledger.api.display_names import headline_titles, scale_name
from scoreledger.api.open_tables import When, open_database, select
from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.failures.categories import BUILT_IN
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from scoreledger.ledger.sql import literal
from scoreledger.projections import comparison
from scoreledger.projections.database import Database
from scoreledger.projections.gate import Gate, Verdict, at_least, too_little
from scoreledger.projections.headline import headlines, headlines_with_episodes
from scoreledger.projections.query_result import Record, Rows
from scoreledger.projections.remedy_ranking import remedies
from scoreledger.projections.report import episode_report, miscounts, model_report, trace_report
from scoreledger.projections.scales import RESCALED, by_scale
from scoreledger.projections.selection import Selection
from scoreledger.text import counted

_BUILT_IN_KINDS = {
    "episode": episode_report,
    "trace": trace_report,
    "headline": headlines,
    "models": model_report,
}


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
        sweep and agent, the cost of "models", or all of the custom projection of that name."""
        if compute := _BUILT_IN_KINDS.get(kind):
            return self.database.summary(compute, self.selection)
        custom = self.database.narrowed(self.selection)
        if not custom.make(kind):
            raise InputError(custom.problems[kind])
        return self.database.rows(custom.query(kind))

    @cached_property
    def episodes_by_headline(self) -> list[tuple[str, Record]]:
        """Each headline's title and counts, with its episodes as `members`."""
        records = headlines_with_episodes(self.database, self.selection).records()
        return list(zip(headline_titles(records), records, strict=True))

    def gate(self, least: float) -> Gate:
        """Whether the mean of every headline is at least that."""
        verdicts = [one for own in self.episodes_by_headline for one in _at_least(least, *own)]
        # An imported job's agent has no headline if none of its trials began.
        state, records = self.database.state, [one for _, one in self.episodes_by_headline]
        for group in sweep_groups(state):
            gaps = [
                one["planned"] - one["episodes"] for one in records if one["sweep"] == group.name
            ]
            if gaps and (absent := group.never_begun(state)) > sum(gaps):
                why = f"{counted(absent, 'planned trial')} of {group.name} never began"
                verdicts.append(too_little(why))
        return Gate(verdicts or [too_little("there is no episode to score")])

    def miscounts(self) -> Rows:
        """The agents whose own count of their usage is not the gateway's."""
        return self.database.summary(miscounts, self.selection)

    def projections(
        self, span: range, only: str | None = None
    ) -> tuple[list[ProjectionRows], list[str]]:
        """The rows in `span` of each custom projection, and why the broken ones are left out."""
        database, custom = self.database, self.database.narrowed(self.selection)
        if only is not None and only not in custom.files:
            raise InputError(f"the lab has no projection {only!r}")
        tables = []
        for name in filter(custom.make, [only] if only else custom.unasked):
            query = custom.query(name)
            try:
                rows = database.rows(f"{query} LIMIT {len(span)} OFFSET {span.start}")
                [(total,)] = database.rows(f"SELECT count(*) FROM ({query})").values
            except InputError as error:
                custom.problems[name] = f"{name}: {error}"
            else:
                tables.append(ProjectionRows(name, rows, total))
        return tables, list(custom.problems.values())


def _at_least(least: float, title: str, headline: Record) -> list[Verdict]:
    """One for each scale. A task with no score might be on any, so it is missing from each."""
    if headline["without_primary"]:
        return [Verdict("undecided", f"{title} has several rewards: choose one with --reward.")]
    # On a task with a scale less may be better.
    scores = [
        (one["task"], one["reward"], headline["evidence"])
        if one["rescaled_reward"] is None
        else (one["task"], one["rescaled_reward"], RESCALED)
        for one in headline["members"]
        if one["reward"] is not None
    ]
    scales, verdicts = [set(tasks) for tasks in by_scale(scores)], []
    scored = {task for task, _, _ in scores}
    for tasks in scales or [scored]:
        own, others = [one for one in scores if one[0] in tasks], scored - tasks
        apart = sum(one["excluded"] or one["task"] in others for one in headline["members"])
        name = f"{title} {scale_name(list(tasks))}" if others else title
        name += ", rescaled from 0 to 100," * any(kind == RESCALED for _, _, kind in own)
        verdicts.append(at_least(least, name, [one[1] for one in own], headline["planned"] - apart))
    return verdicts


def parse_score(given: object, name: str, *, may_be_negative: bool = True) -> float:
    """A number, or a percentage such as 5%, which is 0.05."""
    words = str(given).strip()
    try:
        value = float(words[:-1]) / 100 if words.endswith("%") else float(words)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or (value < 0 and not may_be_negative):
        what = "a score" if may_be_negative else "a drop in score of 0 or more"
        raise InputError(f"{name} takes {what}, such as 0.05 or 5%, and not {words[:40]!r}")
    return value


def report(
    lab: str,
    sweep: str | None,
    tags: Sequence[str],
    by: Sequence[str],
    *,
    reward: str | None,
    as_of: When,
    for_others: bool = False,
    allow: Iterable[str] = (),
    warn: Callable[[str], None],
) -> Report:
    """`tags` are NAME=VALUE filters, and `by` names the tags to group by as well.

    A report `for_others` withholds the scorers' notes, and is refused if its episodes hold what
    looks like a secret, unless `allow` has that finding's id.
    """
    database = open_database(lab, as_of, reward=reward, for_others=for_others, warn=warn)
    selection = select(database, sweep, tags, by)
    if for_others:
        from scoreledger.api.secret_check import check_episodes, parse_secret_ids

        check_episodes(lab, selection.episodes, parse_secret_ids(allow, "--allow"))
    return Report(database, selection)


def compare(
    lab: str,
    a: str,
    b: str,
    *,
    as_harbor: bool,
    fail_if_worse: str | float | None,
    on: str | None = None,
    reward: str | None,
    as_of: When,
    warn: Callable[[str], None],
) -> comparison.Comparison:
    if on is not None and fail_if_worse is not None:
        raise InputError("--fail-if-worse cannot know whether more of a column is worse: drop --on")
    margin = None
    if fail_if_worse is not None:
        margin = parse_score(fail_if_worse, "--fail-if-worse", may_be_negative=False)
    database = open_database(lab, as_of, reward=reward, warn=warn)
    return comparison.compare(database, a, b, as_harbor=as_harbor, margin=margin, on=on)


@dataclass(frozen=True)
class Failures:
    """The failed episodes of a lab or a sweep. Each part is computed when it is asked for."""

    database: Database
    selection: Selection
    category: str | None  # the only one that was asked for

    @cached_property
    def episodes(self) -> Rows:
        """A row for each, with its evidence."""
        only = f"AND category = {literal(self.category)}" if self.category else ""
        return self.database.rows(f"FROM failures WHERE {self.selection.condition} {only}")

    @cached_property
    def categories(self) -> Rows:
        """A row for each agent and category, with the most to win first."""
        ranked = remedies(self.database, self.selection)
        chosen = (one for one in ranked.records() if self.category in (None, one["category"]))
        return Rows.of(ranked.columns, chosen)

    @cached_property
    def without_primary(self) -> int:
        """How many episodes have several rewards, and so are listed only if all of those fail."""
        [(count,)] = self.database.rows(f"""
            SELECT count(*) FROM log.outcomes
            WHERE {self.selection.condition} AND counts AND lacks_primary
        """).values
        return int(count)


def failures(
    lab: str,
    sweep: str | None,
    category: str | None,
    *,
    reward: str | None,
    as_of: When,
    warn: Callable[[str], None],
) -> Failures:
    database = open_database(lab, as_of, reward=reward, needs_rules="failure", warn=warn)
    selection = select(database, sweep)
    chosen = None if category is None else _category_named(database, category)
    return Failures(database, selection, chosen)


def _category_named(database: Database, name: str) -> str:
    known = [one.name for one in (*BUILT_IN, *database.own_rules.categories)]
    if (category := name.strip().lower()) not in known:
        fix = did_you_mean(category, known, f"choose from {', '.join(known)}")
        raise InputError(f"no category {category!r}: {fix}")
    return category
