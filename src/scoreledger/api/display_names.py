"""Names for agents, tasks and groups, which say no more than it takes to tell them apart.

Each function takes rows of the tables or of a report. The terminal and the dashboard share them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from scoreledger import text
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import ARM_TAG
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import BUDGET

type _Facet = Callable[[Record], str | None]

_HASHED = "variant "
_LONGEST_MARK = 40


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


def arm(record: Record) -> str | None:
    """The row's arm, with its version if it has several. In `episodes` it is among the tags."""
    name = record["arm"] if "arm" in record else _tags_of(record).get(ARM_TAG)
    version = f" v{record['arm_version']}" if record.get("arm_version") else ""
    is_named_anyway = ARM_TAG in _split(record) and not version
    return None if name is None or is_named_anyway else f"{text.cell(name)}{version}"


def variant_among(
    records: Iterable[Record], rivals: Callable[[Record], Hashable] = itemgetter("agent", "model")
) -> _Facet:
    """A function that returns a row's arm. Where rows with the same `rivals` still differ in their
    variant, it adds the tags that tell them apart, or else the variant's hash."""
    shared = defaultdict[Hashable, dict[str, set[str]]](dict)
    for one in records:
        variants, key, own = shared[rivals(one), arm(one)], variant(one), _shared_tags(one)
        variants[key] = variants.get(key, own) & own
    marks = {key: _marks(variants) for key, variants in shared.items()}

    def name(record: Record) -> str | None:
        mark = marks.get((rivals(record), arm(record)), {}).get(variant(record))
        return " ".join(filter(None, (arm(record), mark))) or None

    return name


def _marks(tags_by_variant: dict[str, set[str]]) -> dict[str, str]:
    if len(tags_by_variant) < 2:
        return {}
    common = set.intersection(*tags_by_variant.values())
    marks = {one: ",".join(sorted(own - common)) for one, own in tags_by_variant.items()}
    uses = Counter(marks.values())
    return {
        one: mark if uses[mark] == 1 and 0 < len(mark) <= _LONGEST_MARK else f"{_HASHED}{one}"
        for one, mark in marks.items()
    }


def _tags_of(record: Record) -> Record:
    return record.get("tags") or {}


def _split(record: Record) -> Record:
    """The tags that a group is split by. A headline has them as `tags`."""
    return (record.get("split") or _tags_of(record)) if "shared_tags" in record else {}


def _shared_tags(record: Record) -> set[str]:
    """Leaves out the tags that the group is split by, which are named anyway."""
    if "shared_tags" not in record:
        return set(tags(_tags_of(record)))
    split = tuple(f"{name}=" for name in _split(record))
    return {one for one in record["shared_tags"] if not one.startswith(split)}


def task_names(records: Sequence[Record]) -> list[str]:
    """Adds a task's digest only if it has several. A regrade's follows the original's."""
    versions = [(one["task"], one["task_digest"], one.get("regraded_by")) for one in records]
    counts = Counter(task for task, *_ in set(versions))
    return [
        f"{task}@{'>'.join(map(short, filter(None, digests)))}" if counts[task] > 1 else task
        for task, *digests in versions
    ]


def scale_name(tasks: Sequence[str]) -> str:
    """A name for the tasks that share a scale."""
    return f"on {text.listed(sorted(tasks), 3 if len(tasks) <= 3 else 1)}"


def name_columns(records: Sequence[Record]) -> list[Record]:
    """For each row of a table, the columns that say which episodes it is of."""
    versions, histories = defaultdict(set), defaultdict(set)
    for record in records:
        versions[record["agent"]].add(record["agent_version"])
        histories[_step(record)].add(record.get("history"))

    labels, variant_of = [], variant_among(records, itemgetter("agent"))
    for record, task in zip(records, task_names(records), strict=True):
        agent, step = record["agent"], _step(record)
        own = variant_of(record)
        marks = [own.removeprefix(_HASHED)] if own else []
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
    variant_of = variant_among(records, _title)
    names = (variant_of(one) for one in records)
    return [
        _title(one, f"@{name.removeprefix(_HASHED)}" if name else "")
        for one, name in zip(records, names, strict=True)
    ]


def by_headline_title(records: Sequence[Record]) -> list[tuple[str, list[Record]]]:
    """Groups neighbouring rows that have the same title."""
    titled = groupby(zip(headline_titles(records), records, strict=True), lambda pair: pair[0])
    return [(title, [record for _, record in group]) for title, group in titled]


def _title(record: Record, mark: str = "") -> str:
    tagged = (f"{name}={text.cell(value)}" for name, value in record["tags"].items())
    parts = [record["agent"] + mark, record["model"], budget(record), *tagged]
    who = ", ".join(filter(None, parts))
    return f"{record['sweep']}: {who} ({record['evidence']}, {isolation(record['isolation'])})"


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
    lambda record: record["agent_version"] and f"version {record['agent_version']}",
    lambda record: record["history"] and f"after {short(record['history'])}",
]


def series_names(records: Sequence[Record], *, with_budget: bool = True) -> list[str]:
    """Names for the series of one chart."""
    parts = [[one["agent"], one["model"], *tags(one["split"])] for one in records]
    for facet in _FACETS if with_budget else _FACETS[len(BUDGET) :]:
        if len(set(values := list(map(facet, records)))) > 1:
            parts = [[*own, more] for own, more in zip(parts, values, strict=True)]
    so_far = {id(one): tuple(own) for one, own in zip(records, parts, strict=True)}
    variant_of = variant_among(records, lambda one: so_far[id(one)])
    parts = [[*own, variant_of(one)] for own, one in zip(parts, records, strict=True)]
    for facet in _TIE_BREAKERS:
        by_name = defaultdict[tuple[str, ...], set[str | None]](set)
        for own, record in zip(parts, records, strict=True):
            by_name[tuple(own)].add(facet(record))
        for own, record in zip(parts, records, strict=True):
            own.append(facet(record) if len(by_name[tuple(own)]) > 1 else None)
    return [" · ".join(filter(None, own)) for own in parts]
