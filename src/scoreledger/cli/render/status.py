"""Prints lists of sweeps, episodes and workers."""

from typing import TYPE_CHECKING

from scoreledger import text
from scoreledger.api.display_names import name_columns
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import show, show_heading, table_of, warn, without_empty_columns
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Record, Rows

if TYPE_CHECKING:  # each takes a while to import, and a command needs only one
    from scoreledger.api.cluster import Cluster
    from scoreledger.api.status import Status

_MOST_WORKERS_UNDER_SWEEPS = 20


def show_status(status: "Status", output: Format) -> None:
    layout = _sweeps_layout if status.of == "sweeps" else episodes_layout
    show(status.rows, output, for_people=layout(status.rows))


def _sweeps_layout(rows: Rows) -> Rows:
    lines = []
    for record in (one for one in rows.records() if one.pop("is_current")):
        used, cap = record.pop("cap_used_usd"), record.pop("cap_usd")
        line = {name: value or None for name, value in record.items()}
        line |= {"sweep_id": short(record["sweep_id"]), "finished": record["finished"]}
        lines.append(line | {"cap": cap and f"{text.dollars(used)} of {text.dollars(cap)}"})
    return table_of(lines)


def episodes_layout(rows: Rows) -> Rows:
    """For rows of the table `episodes`, or of a dry run, which have an `action`."""
    records = rows.records()
    lines = []
    for record, names in zip(records, name_columns(records), strict=True):
        line = {"episode": short(record["episode_id"] or "")} | names
        line["attempt"] = record["attempt"]
        if "action" in record:
            line["action"] = record["action"]
        else:
            line |= {
                "status": record["status"],
                "used": None if record["used_sec"] is None else text.duration(record["used_sec"]),
                "evals": record["used_n_submissions"],
                "reward": record["reward"],
                "changed": _corrections(record),
                "best": record["best"] if record["best"] != record["original_reward"] else None,
                "failure": record["failure_category"] if record["status"] == "finished" else None,
                "resumes": record["resumes"] or None,
                "tries": record["tries"] if record["tries"] > 1 else None,
            }
        lines.append(line)
    return table_of(lines)


def _corrections(episode: Record) -> str:
    was = f"(first {text.number(episode['original_reward'])})"
    changes = {
        f"regraded {was}": episode["regrades"] and not episode["excluded"],
        f"excluded {was}": episode["excluded"],
        f"superseded {was}": episode["superseded"],
        f"disqualified {was}": episode["disqualified"],
        "disputed": episode["disputed"],
    }
    return ", ".join(change for change, holds in changes.items() if holds)


def show_cluster(cluster: "Cluster", output: Format) -> None:
    """Under the sweeps. Workers that have a problem come first."""
    workers = sorted(cluster.workers.records(), key=lambda one: one["problem"] is None)
    title = f"{text.counted(cluster.judges, 'judge')}, {text.counted(len(workers), 'worker')}"
    more = " (--workers lists all)" if len(workers) > _MOST_WORKERS_UNDER_SWEEPS else ""
    show_heading(title + more, output)
    if workers:
        shown = workers[:_MOST_WORKERS_UNDER_SWEEPS]
        _show_workers(Rows.of(cluster.workers.columns, shown), output)
    for warning in cluster.warnings:
        warn(warning)


def show_workers(cluster: "Cluster", output: Format) -> None:
    _show_workers(cluster.workers, output)
    for warning in cluster.warnings:
        warn(warning)


def _show_workers(workers: Rows, output: Format) -> None:
    plain = (one | {"labels": ", ".join(one["labels"])} for one in workers.records())
    show(workers, output, for_people=without_empty_columns(Rows.of(workers.columns, plain)))
