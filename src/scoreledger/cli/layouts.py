"""Shorter forms of rows, for people to read."""

from collections import defaultdict
from collections.abc import Callable

from scoreledger.cli import text
from scoreledger.cli.formats import without_empty_columns
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.report import BUDGET, GROUP, NO_PRIMARY
from scoreledger.projections.rows import Record, Rows
from scoreledger.runner.canonical_json import digest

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


def variant(record: Record) -> str:
    """Stands for the agent's settings and files, and Harbor's settings."""
    own, settings = record["agent_digest"], record["settings"]
    return short(digest([own, settings]) if settings else own)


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
