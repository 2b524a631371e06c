"""Prints the parts of a report."""

import math
from collections import Counter
from collections.abc import Sequence

from scoreledger.cli import text
from scoreledger.cli.formats import is_for_people, show, show_heading
from scoreledger.cli.layouts import report_layout, variant
from scoreledger.cli.options import Format
from scoreledger.ledger.errors import InputError
from scoreledger.projections.database import Database
from scoreledger.projections.headline import headlines
from scoreledger.projections.report import BUDGET, episode_report, trace_report
from scoreledger.projections.rows import Record, Rows
from scoreledger.projections.selection import Selection

_CUSTOM_ROWS_SHOWN = 20
_SURPRISING_P = 0.05


def show_groups(
    database: Database, selection: Selection, output: Format, *, of_traces: bool = False
) -> None:
    rows = database.summary(trace_report if of_traces else episode_report, selection)
    show(rows, output, for_people=report_layout(rows))


def show_headlines(
    database: Database, selection: Selection, output: Format, *, only_telling: bool = False
) -> None:
    """One episode of our own has nothing to tell beyond its row."""
    rows = database.summary(headlines, selection)
    if not is_for_people(output):
        show(rows, output)
        return
    records = rows.records()
    for record, title in zip(records, cohort_titles(records), strict=True):
        if not only_telling or record["episodes"] > 1 or record["evidence"] == "imported":
            show_heading(title, output)
            show(Rows(("", ""), _headline_lines(record)), output)


def cohort_titles(records: Sequence[Record]) -> list[str]:
    """The agent's settings are named only where nothing else tells two apart."""
    variants = Counter(title for title, _ in {(_title(one), variant(one)) for one in records})
    return [_title(one, f"@{variant(one)}" if variants[_title(one)] > 1 else "") for one in records]


def show_custom_tables(database: Database, selection: Selection, output: Format) -> None:
    for name in filter(database.custom.make, database.custom.names):
        rows = database.rows(f"{database.narrowed(name, selection)} LIMIT {_CUSTOM_ROWS_SHOWN + 1}")
        more = f" (its first {_CUSTOM_ROWS_SHOWN} rows; all: --kind {name})"
        show_heading(name + (more if len(rows.values) > _CUSTOM_ROWS_SHOWN else ""), output)
        show(Rows(rows.columns, rows.values[:_CUSTOM_ROWS_SHOWN]), output)
    for problem in database.custom.problems.values():
        text.say(f"warning: {problem}")


def show_custom_table(database: Database, name: str, selection: Selection, output: Format) -> None:
    if not database.custom.make(name):
        raise InputError(database.custom.problems[name])
    show(database.rows(database.narrowed(name, selection)), output)


def comparison_layout(summary: Rows) -> Rows:
    [row] = summary.records()
    interval = "no interval" if row["low"] is None else f"95%: {_range(row['low'], row['high'])}"
    verdict = "more" if row["p_value"] < _SURPRISING_P else "no more"
    lines = [
        ("A", f"{row['a']}, mean {_short(row['mean_a'])}"),
        ("B", f"{row['b']}, mean {_short(row['mean_b'])}"),
        ("paired", text.counted(row["tasks"], "task")),
        ("B minus A", f"{_short(row['difference'])} ({interval})"),
        ("B did", f"better on {row['wins']}, the same on {row['ties']}, worse on {row['losses']}"),
        ("sign test", f"p = {row['p_value']:.2g}: {verdict} lopsided than chance often makes it"),
    ]
    if row["only_a"] or row["only_b"]:
        lines.append(("left out", f"{row['only_a']} scored by A alone, {row['only_b']} by B alone"))
    return Rows(("", ""), lines)


def _title(record: Record, mark: str = "") -> str:
    tags = (f"{name}={text.cell(value)}" for name, value in record["tags"].items())
    budget = text.budget(*(record[name] for name in BUDGET))
    who = ", ".join(filter(None, [record["agent"] + mark, record["model"], budget, *tags]))
    return f"{record['sweep']}: {who} ({record['evidence']}, {record['isolation']})"


def _headline_lines(row: Record) -> list[tuple[str, str]]:
    def score(mean: float | None, count: int) -> str:
        if mean is None:
            return "none"
        if row["is_pass_or_fail"]:
            return f"{round(mean * count)} of {count} ({mean:.1%})"
        return f"{text.number(mean)} over {text.counted(count, 'episode')}"

    is_even = math.isclose(row["mean_over_units"] or 0, row["harbor_mean"] or 0, abs_tol=1e-9)
    missing = row["with_result"] - row["scored"]
    lines = {
        "mean as Harbor counts it": score(row["harbor_mean"], row["with_result"])
        + (f", with {text.counted(missing, 'missing reward')} as 0" if missing else ""),
        "95% interval": row["low"] is not None
        and f"{_range(row['low'], row['high'], row['is_pass_or_fail'])}, over {row['unit']}s"
        + ("" if is_even else f", whose means average {_short(row['mean_over_units'])}"),
        "rewards": f"{row['scored']} of {row['episodes']} scored"
        + (f", mean {_short(row['scored_mean'])}" if row["scored"] else ""),
        "rescaled, from 0 to 100": row["rescaled"]
        and f"{_short(row['rescaled_mean'])} over {text.counted(row['rescaled'], 'episode')}",
        "without infrastructure faults": score(row["fair_mean"], row["fair"]),
        "passed despite an exception": row["passed_with_exception"],
        "unfinished, not counted": row["episodes"] - row["with_result"] - row["excluded"],
        "excluded, not counted": row["excluded"],
    }
    return [(name, str(value)) for name, value in lines.items() if value]


def _range(low: float, high: float, is_share: bool = False) -> str:
    if is_share:
        return f"{max(low, 0):.1%} to {min(high, 1):.1%}"
    return f"{_short(low)} to {_short(high)}"


def _short(value: float) -> str:
    return text.number(float(f"{value:.4g}"))
