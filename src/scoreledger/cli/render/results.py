"""Prints results for people: a report's groups and headlines, and lists of episodes."""

import math
from collections import defaultdict
from collections.abc import Callable

from scoreledger import text
from scoreledger.api.labels import cohort_titles, variant
from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import is_for_people, show, show_heading, without_empty_columns
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.database import Database
from scoreledger.projections.headline import headlines
from scoreledger.projections.report import BUDGET, GROUP, NO_PRIMARY, episode_report, trace_report
from scoreledger.projections.rows import Record, Rows
from scoreledger.projections.selection import Selection

_EVENT_NOISE = (
    *("request", "token_hash", "retry", "pacing", "text", "sweep", "spec", "usage", "setup"),
    *("harbor_digest", "resolved", "points", "refs", "trees", "rules"),
)
_MAX_DETAIL_CHARS = 160


def report_layout(rows: Rows) -> Rows:
    records = rows.records()
    label = _labeller(records)
    lines = []
    for record in records:
        line = label(record) | {"evidence": record["evidence"], "isolation": record["isolation"]}
        line |= {name: value for name, value in record.items() if name not in GROUP}
        if "unscored" in rows.columns and "submissions" not in rows.columns:
            line |= _episode_figures(line)
        lines.append(line)
    return _laid_out(lines)


def episodes_layout(rows: Rows) -> Rows:
    records = rows.records()
    label = _labeller(records)
    lines = []
    for record in records:
        line = {"episode": short(record["episode_id"] or "")} | label(record)
        line["attempt"] = record["attempt"]
        if "action" in record:
            line["action"] = record["action"]
        else:
            line |= {
                "status": record["status"],
                "used": None if record["used_sec"] is None else text.duration(record["used_sec"]),
                "evals": record["used_n_submissions"],
                "reward": record["reward"],
                "changed": _change(record),
                "best": record["best"] if record["best"] != record["original_reward"] else None,
                "failure": record["failure_category"] if record["status"] == "finished" else None,
                "resumes": record["resumes"] or None,
                "tries": record["tries"] if record["tries"] > 1 else None,
            }
        lines.append(line)
    return _laid_out(lines)


def sweeps_layout(rows: Rows) -> Rows:
    return _laid_out(
        [
            {name: value or None for name, value in record.items()}
            | {"sweep_id": short(record["sweep_id"]), "finished": record["finished"]}
            for record in rows.records()
        ]
    )


def events_layout(rows: Rows) -> Rows:
    return _laid_out(list(map(event_line, rows.records())))


def event_line(record: Record) -> Record:
    kind, _, name = record["chain"].partition(".")
    return {
        "seq": record["seq"],
        "time (UTC)": record["time"],
        "chain": f"{kind} {short(name)}".strip(),
        "type": record["type"],
        "detail": _event_detail(record["body"], record["notes"] or {}),
    }


def _labeller(records: list[Record]) -> Callable[[Record], Record]:
    """The version of a task, an agent or a step's past is shown only where names would not tell."""
    tasks, agents, steps = defaultdict(set), defaultdict(set), defaultdict(set)
    versions = defaultdict(set)
    for record in records:
        tasks[record["task"]].add(_task_version(record))
        agents[record["agent"]].add(variant(record))
        versions[record["agent"]].add(record["agent_version"])
        steps[_step(record)].add(record.get("history"))

    def label(record: Record) -> Record:
        task, agent, step = record["task"], record["agent"], _step(record)
        marks = [variant(record)] if len(agents[agent]) > 1 else []
        if len(versions[agent] - {None}) > 1 and record["agent_version"] not in (None, *marks):
            marks.insert(0, record["agent_version"])
        fork = record["fork_of"] and f"of {short(record['fork_of'])}"
        return {
            "step": step if len(steps[step]) == 1 else f"{step} after {short(record['history'])}",
            "task": task if len(tasks[task]) == 1 else f"{task}@{_task_version(record)}",
            "agent": f"{agent}@{'+'.join(marks)}" if marks else agent,
            "model": record["model"],
            "budget": text.budget(*(record[name] for name in BUDGET)),
            "fork": fork,
        }

    return label


def _change(episode: Record) -> str:
    was = f"(first {text.number(episode['original_reward'])})"
    changes = {
        f"regraded {was}": episode["regrades"] and not episode["excluded"],
        f"excluded {was}": episode["excluded"],
        f"superseded {was}": episode["superseded"],
        "disputed": episode["disputed"],
    }
    return ", ".join(change for change, holds in changes.items() if holds)


def _task_version(record: Record) -> str:
    """A regrade's version follows the one that the agent ran on."""
    digests = (record["task_digest"], record.get("regraded_by"))
    return ">".join(map(short, filter(None, digests)))


def _step(record: Record) -> str | None:
    return f"{record['stream']}:{record['position']}" if record["stream"] else None


def _episode_figures(line: Record) -> Record:
    def spent(amount: str, reporters: int) -> str | None:
        share = f" ({reporters} of {line['episodes']})" if reporters < line["episodes"] else ""
        return amount + share if reporters else None

    unscored = dict(line["unscored"])
    only_named = unscored.pop(NO_PRIMARY, 0)
    is_changed = line["regraded"] or line["excluded"] or line["superseded"]
    return {
        "episodes": None,
        "scored": f"{line['scored'] + only_named} of {line['episodes']}",
        "mean": "none" if line["mean"] is None and not only_named else line["mean"],
        "std": line["std"] and float(f"{line['std']:.3g}"),
        "min": None,
        "max": line["max"] if line["scored"] > 1 else None,
        "crashed": line["crashed"] or None,
        "resumed": line["resumed"] or None,
        "unscored": ", ".join(f"{count} {why}" for why, count in unscored.items()),
        "regraded": line["regraded"] or None,
        "excluded": None,
        "superseded": None,
        "disputed": line["disputed"] or None,
        "original_mean": line["original_mean"] if is_changed else None,
        "reward_means": None,
        "named rewards": ", ".join(
            f"{name} {text.number(mean)}" for name, mean in line["reward_means"].items()
        ),
        "tokens": None,
        "tokens used": spent(f"{line['tokens'] or 0:,}", line["with_tokens"]),
        "with_tokens": None,
        "cost_usd": None,
        "cost": spent(text.dollars(line["cost_usd"] or 0), line["with_cost"]),
        "with_cost": None,
    }


def _event_detail(body: Record, notes: Record) -> str:
    if spec := body.get("spec"):
        body = body | {"episode": short(spec["id"]), "task": spec["task"], "agent": spec["agent"]}
    if origin := body.get("origin"):
        body = body | {"origin": short(origin["source"]["episode"])}
    last_line = (notes.get("detail") or "").strip().rpartition("\n")[2]
    fields = body.get("usage", {}) | body.get("setup", {}) | body
    fields |= {"reason": notes.get("reason") or body.get("reason"), "detail": last_line or None}
    shown = [
        f"{name}={text.cell(value)[:_MAX_DETAIL_CHARS]}"
        for name, value in fields.items()
        if value not in (None, [], {})
        and name not in _EVENT_NOISE
        and not name.endswith(("_ref", "_tree"))
    ]
    return " ".join(shown)


def _laid_out(lines: list[Record]) -> Rows:
    return without_empty_columns(Rows.of(list(lines[0]) if lines else [], lines))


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


def show_custom_tables(database: Database, selection: Selection, output: Format) -> None:
    custom = database.narrowed(selection)
    for name in filter(custom.make, custom.names):
        rows = database.rows(f"{custom.query(name)} LIMIT {_CUSTOM_ROWS_SHOWN + 1}")
        more = f" (its first {_CUSTOM_ROWS_SHOWN} rows; all: --kind {name})"
        show_heading(name + (more if len(rows.values) > _CUSTOM_ROWS_SHOWN else ""), output)
        show(Rows(rows.columns, rows.values[:_CUSTOM_ROWS_SHOWN]), output)
    for problem in custom.problems.values():
        say(f"warning: {problem}")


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
