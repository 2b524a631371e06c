"""Names for agents, tasks and groups, which say no more than it takes to tell them apart.

Each function takes rows of the tables or of a report. The terminal and the dashboard share them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from scoreledger import text
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import BUDGET

type _Facet = Callable[[Record], str | None]


def budget(record: Record) -> str:
    return text.budget(*(record[name] for name in BUDGET))


def isolation(name: str) -> str:
    return "no sandbox" if name == "none" else name


def tags(values: Record) -> list[str]:
    return [f"no {k}" if v is None else f"{k}={text.cell(v)}" for k, v in values.items()]


def variant(record: Record) -> str:
    """A short hash of the agent's settings and files, and of Harbor's settings."""
    own, settings = record["agent_digest"], record["settings"]
    return short(digest([own, settings]) if settings else own)


def variant_among(records: Iterable[Record]) -> _Facet:
    """A function that names a row's variant, but only if its agent and model have several."""
    counts = Counter(key[:2] for key in {(r["agent"], r["model"], variant(r)) for r in records})
    return lambda record: (
        _variant_label(record) if counts[record["agent"], record["model"]] > 1 else None
    )


def task_names(records: Sequence[Record]) -> list[str]:
    """With the task's digest only where there are several. A regrade's follows the original's."""
    versions = [(one["task"], one["task_digest"], one.get("regraded_by")) for one in records]
    counts = Counter(task for task, *_ in set(versions))
    return [
        f"{task}@{'>'.join(map(short, filter(None, digests)))}" if counts[task] > 1 else task
        for task, *digests in versions
    ]


def name_columns(records: Sequence[Record]) -> list[Record]:
    """For each row of a table, the columns that say which episodes it is of."""
    variants, versions, histories = defaultdict(set), defaultdict(set), defaultdict(set)
    for record in records:
        variants[record["agent"]].add(variant(record))
        versions[record["agent"]].add(record["agent_version"])
        histories[_step(record)].add(record.get("history"))

    labels = []
    for record, task in zip(records, task_names(records), strict=True):
        agent, step = record["agent"], _step(record)
        marks = [variant(record)] if len(variants[agent]) > 1 else []
        if len(versions[agent] - {None}) > 1 and record["agent_version"] not in (None, *marks):
            marks.insert(0, record["agent_version"])
        if len(histories[step]) > 1:
            step = f"{step} after {short(record['history'])}"
        labels.append(
            {
                "step": step,
                "task": task,
                "agent": f"{agent}@{'+'.join(marks)}" if marks else agent,
                "model": record["model"],
                "budget": budget(record),
                "fork": record["fork_of"] and f"of {short(record['fork_of'])}",
            }
        )
    return labels


def _step(record: Record) -> str | None:
    return f"{record['stream']}:{record['position']}" if record["stream"] else None


def headline_titles(records: Sequence[Record]) -> list[str]:
    """For rows of headlines. A variant is named only where nothing else tells two apart."""
    variants = Counter(title for title, _ in {(_title(one), variant(one)) for one in records})
    return [_title(one, f"@{variant(one)}" if variants[_title(one)] > 1 else "") for one in records]


def by_headline_title(records: Sequence[Record]) -> list[tuple[str, list[Record]]]:
    """Groups neighbouring rows that have the same title."""
    titled = groupby(zip(headline_titles(records), records, strict=True), lambda pair: pair[0])
    return [(title, [record for _, record in group]) for title, group in titled]


def _title(record: Record, mark: str = "") -> str:
    tagged = (f"{name}={text.cell(value)}" for name, value in record["tags"].items())
    parts = [record["agent"] + mark, record["model"], budget(record), *tagged]
    who = ", ".join(filter(None, parts))
    return f"{record['sweep']}: {who} ({record['evidence']}, {record['isolation']})"


def _variant_label(record: Record) -> str:
    return f"variant {variant(record)}"


def _limit(name: str) -> _Facet:
    return lambda record: text.budget(*(record[name] if one == name else None for one in BUDGET))


# Named for every series of a chart, if any two differ in it.
_FACETS: list[_Facet] = [
    *map(_limit, BUDGET),
    lambda record: isolation(record["isolation"]),
    lambda record: record["evidence"],
]
# Named only for series that would otherwise have the same name.
_TIE_BREAKERS: list[_Facet] = [
    lambda record: (record["position"] is not None and f"step {record['position']}") or None,
    _variant_label,
    lambda record: record["agent_version"] and f"version {record['agent_version']}",
    lambda record: record["history"] and f"after {short(record['history'])}",
]


def series_names(records: Sequence[Record], *, with_budget: bool = True) -> list[str]:
    """For the series of one chart."""
    parts = [[one["agent"], one["model"], *tags(one["split"])] for one in records]
    for facet in _FACETS if with_budget else _FACETS[len(BUDGET) :]:
        if len(set(values := list(map(facet, records)))) > 1:
            parts = [[*own, more] for own, more in zip(parts, values, strict=True)]
    for facet in _TIE_BREAKERS:
        by_name = defaultdict[tuple[str, ...], set[str | None]](set)
        for own, record in zip(parts, records, strict=True):
            by_name[tuple(own)].add(facet(record))
        for own, record in zip(parts, records, strict=True):
            own.append(facet(record) if len(by_name[tuple(own)]) > 1 else None)
    return [" · ".join(filter(None, own)) for own in parts]
