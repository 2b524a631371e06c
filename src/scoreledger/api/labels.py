"""Names for agents and tasks that say no more than it takes to tell them apart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from scoreledger import text
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Record


def variant(record: Record) -> str:
    """Stands for the agent's settings and files, and Harbor's settings."""
    own, settings = record["agent_digest"], record["settings"]
    return short(digest([own, settings]) if settings else own)


type _Facet = Callable[[Record], str | None]


def isolation(name: str) -> str:
    return "no sandbox" if name == "none" else name


def budget(record: Record) -> str:
    return text.budget(*(record[name] for name in BUDGET))


def tags(values: Record) -> list[str]:
    return [f"no {k}" if v is None else f"{k}={text.cell(v)}" for k, v in values.items()]


def variant_among(records: Iterable[Record]) -> _Facet:
    """Names a record's variant, where these have several of its agent with its model."""
    counts = Counter(key[:2] for key in {(r["agent"], r["model"], variant(r)) for r in records})
    return lambda record: (
        _variant_label(record) if counts[record["agent"], record["model"]] > 1 else None
    )


def _variant_label(record: Record) -> str:
    return f"variant {variant(record)}"


def _limit(name: str) -> _Facet:
    return lambda record: text.budget(*(record[name] if one == name else None for one in BUDGET))


_FACETS: list[_Facet] = [
    *map(_limit, BUDGET),
    lambda record: isolation(record["isolation"]),
    lambda record: record["evidence"],
]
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
        if len(set(told := list(map(facet, records)))) > 1:
            parts = [[*own, more] for own, more in zip(parts, told, strict=True)]
    for facet in _TIE_BREAKERS:
        by_name = defaultdict[tuple[str, ...], set[str | None]](set)
        for own, record in zip(parts, records, strict=True):
            by_name[tuple(own)].add(facet(record))
        for own, record in zip(parts, records, strict=True):
            own.append(facet(record) if len(by_name[tuple(own)]) > 1 else None)
    return [" · ".join(filter(None, own)) for own in parts]


def task_names(records: Sequence[Record]) -> list[str]:
    """With a task's version only where there are several."""
    versions = [(one["task"], one["task_digest"], one["regraded_by"]) for one in records]
    counts = Counter(task for task, *_ in set(versions))
    return [
        f"{task}@{'>'.join(map(short, filter(None, digests)))}" if counts[task] > 1 else task
        for task, *digests in versions
    ]


def cohort_titles(records: Sequence[Record]) -> list[str]:
    """The agent's settings are named only where nothing else tells two apart."""
    variants = Counter(title for title, _ in {(_title(one), variant(one)) for one in records})
    return [_title(one, f"@{variant(one)}" if variants[_title(one)] > 1 else "") for one in records]


def _title(record: Record, mark: str = "") -> str:
    tags = (f"{name}={text.cell(value)}" for name, value in record["tags"].items())
    budget = text.budget(*(record[name] for name in BUDGET))
    who = ", ".join(filter(None, [record["agent"] + mark, record["model"], budget, *tags]))
    return f"{record['sweep']}: {who} ({record['evidence']}, {record['isolation']})"
