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
    custom = database.narrowed(selection)
    for name in filter(custom.make, custom.names):
        rows = database.rows(f"{custom.query(name)} LIMIT {_CUSTOM_ROWS_SHOWN + 1}")
        more = f" (its first {_CUSTOM_ROWS_SHOWN} rows; all: --kind {name})"
        show_heading(name + (more if len(rows.values) > _CUSTOM_ROWS_SHOWN else ""), output)
        show(Rows(rows.columns, rows.values[:_CUSTOM_ROWS_SHOWN]), output)
    for problem in custom.problems.values():
        text.say(f"warning: {problem}")


def show_custom_table(database: Database, name: str, selection: Selection, output: Format) -> None:
    custom = database.narrowed(selection)
    if not custom.make(name):
        raise InputError(custom.problems[name])
    show(database.rows(custom.query(name)), output)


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
    finished = f"only {row['finished']:,} of {text.counted(row['planned'], 'planned episode')}"
    unknown = ", ".join(f"{count:,} {why}" for why, count in row["unknown"].items())
    lines = [
        ("incomplete", row["finished"] < row["planned"] and f"{finished} finished"),
        *_own_means(row),
        ("episodes", f"{row['counted']:,} of {row['episodes']:,} scored"),
        ("not the agent's fault, not counted", unknown),
        ("excluded, not counted", row["excluded"]),
        ("superseded, not counted", row["superseded"]),
        ("cause undecided", row["undecided"] and f"{row['undecided']:,}: see `failures`"),
        ("passed despite an exception", row["passed_with_exception"]),
        *_harbor_means(row),
        ("tokens", _spent(row, row["with_tokens"], f"{row['tokens'] or 0:,}")),
        ("cost", _spent(row, row["with_cost"], text.dollars(row["cost_usd"] or 0))),
    ]
    return [(name, str(value)) for name, value in lines if value]


def _own_means(row: Record) -> list[tuple[str, object]]:
    mean = _score(row, row["scored_mean"], row["scored"])
    if row["without_primary"]:
        lacking = text.counted(row["without_primary"], "episode")
        choose = "choose the primary reward with --reward NAME"
        mean = f"{mean}; for {lacking} more, {choose}" if row["scored"] else choose
    over_units, low, high = row["scored_mean_over_units"], row["scored_low"], row["scored_high"]
    is_even = math.isclose(over_units or 0, row["scored_mean"] or 0, abs_tol=1e-9)
    interval = low is not None and (
        f"{_range(low, high, row['is_pass_or_fail'])}, over {row['scored_unit']}s"
        + ("" if is_even else f", whose means average {_short(over_units)}")
    )
    rescaled = row["rescaled"] and (
        f"{_short(row['rescaled_mean'])} over {text.counted(row['rescaled'], 'episode')}"
    )
    return [
        ("mean", mean),
        ("95% interval", interval),
        ("rescaled, from 0 to 100", rescaled),
        *(
            (
                f"mean of {name}",
                f"{text.number(value)} over {text.counted(row['counted'], 'episode')}",
            )
            for name, value in row["reward_means"].items()
        ),
    ]


def _harbor_means(row: Record) -> list[tuple[str, object]]:
    """For scores that Harbor's verifier gave."""
    if row["evidence"] not in ("imported", "reported"):
        return []
    mean, missing = _score(row, row["harbor_mean"], row["with_result"]), row["missing_as_zero"]
    mean += f", with {text.counted(missing, 'missing reward')} as 0" if missing else ""
    if row["with_result"] < row["finished"] - row["excluded"]:
        mean += f", leaving out {row['finished'] - row['excluded'] - row['with_result']:,} invalid"
    named = row["harbor_reward_means"]
    return [
        ("mean as Harbor counts it", (row["harbor_mean"] is not None or not named) and mean),
        *(
            (f"{name} as Harbor counts it", text.number(value))
            for name, value in named.items()
            if value != row["reward_means"].get(name)
        ),
    ]


def _score(row: Record, mean: float | None, count: int) -> str:
    if mean is None:
        return "none"
    if row["is_pass_or_fail"]:
        return f"{round(mean * count)} of {count} ({mean:.1%})"
    return f"{text.number(mean)} over {text.counted(count, 'episode')}"


def _spent(row: Record, reporters: int, amount: str) -> str | None:
    if not (row["with_tokens"] or row["with_cost"]):
        return None
    return f"{amount if reporters else 'unknown'}, reported by {reporters:,} of {row['episodes']:,}"


def _range(low: float, high: float, is_share: bool = False) -> str:
    if is_share:
        return f"{max(low, 0):.1%} to {min(high, 1):.1%}"
    return f"{_short(low)} to {_short(high)}"


def _short(value: float) -> str:
    return text.number(float(f"{value:.4g}"))
