"""The public interface as lines of text. To pin what is new:  python -m tests.support.interface"""

import dataclasses
import inspect
import re
from pathlib import Path

import msgspec
import typer

import scoreledger
from scoreledger import metrics
from scoreledger.api import (
    audit,
    cluster,
    export,
    import_results,
    model_calls,
    redact,
    register,
    regrade,
    report_frames,
    verify,
)
from scoreledger.api.gc import GcResult
from scoreledger.api.leaderboard.check import CheckResult
from scoreledger.api.sources import Difference
from scoreledger.cli.app import app
from scoreledger.lab.space import Part
from scoreledger.ledger import events, task_toml
from scoreledger.ledger.trees.manifest import Change
from scoreledger.projections.database import Database
from scoreledger.projections.leaderboard import entry, rules_file
from scoreledger.projections.metrics import macros
from scoreledger.projections.tables.schema import TABLES
from scoreledger.runner.agents.steady import options as steady
from scoreledger.runner.episode import agent_api
from scoreledger.runner.planning import sweep_file

PINNED = Path(__file__).parents[1] / "golden" / "interface.txt"
# Users make these and hand them over. Their members are for scoreledger or Harbor.
_OPAQUE = ("FakeExecutor", "HarborExecutor", "LocalExecutor")
_MADE_BY_HARBOR = ("BubblewrapEnvironment", "SteadyAgent")
_FILES = {
    "sweep": sweep_file._Sweep,
    "sweep.agents": sweep_file._Agent,
    "sweep.retry": sweep_file._Retry,
    "sweep.snapshots": sweep_file._Snapshots,
    "task": task_toml._OurTable,
    "rules": rules_file.BoardRules,
    "rules.tasks": rules_file.PinnedTask,
    "rules.limits": rules_file.LimitRules,
    "rules.sandbox": rules_file.SandboxRules,
    "rules.models": rules_file.ModelRules,
    "rules.scoring": rules_file.ScoringRules,
    "rules.evidence": rules_file.EvidenceRules,
    "rules.registration": rules_file.RegistrationRules,
}
_RESULTS = {
    "model_call": model_calls.ModelCall,
    "audit": audit.AuditResult,
    "audit.scores": audit.AuditedScore,
    "check": CheckResult,
    "check.rules": entry.RuleResult,
    "register": register.RegisterResult,
    "compare": report_frames.ComparisonFrames,
    "detach": cluster.DetachedSweep,
    "diff_snapshots": Change,
    "diff_source": Difference,
    "export": export.ExportResult,
    "failures": report_frames.FailureFrames,
    "gc": GcResult,
    "gc.parts": Part,
    "import_results": import_results.ImportResult,
    "redact": redact.RedactResult,
    "regrade": regrade.RegradeResult,
    "regrade.changes": regrade.GradeChange,
    "report": report_frames.ReportFrames,
    "review": report_frames.ReviewFrames,
    "verify": verify.Verification,
}
_PRIVATE = (
    *("audit.details", "audit.replays", "detach.concurrent", "detach.needs"),
    *("export.summary", "import_results.summary", "verify.summary", "register.summary"),
    *(f"check.{name}" for name in ("entry", "statistics", "vouched", "recomputed", "replayed")),
)


def _call(name, function):
    signature = inspect.signature(function)
    bare = [
        one.replace(annotation=one.empty)
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{name}{inspect.Signature(bare)}"


def python():
    for name in scoreledger.__all__:
        value = getattr(scoreledger, name)
        if value is metrics:
            yield from (_call(f"metrics.{one}", getattr(metrics, one)) for one in metrics.__all__)
        elif issubclass(value, Exception):
            yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
        elif name in _MADE_BY_HARBOR:
            yield name
        else:
            yield _call(name, value)
            yield from () if name in _OPAQUE else _members(name, value)


def _members(owner, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{owner}.{field.name}" for field in dataclasses.fields(kind))
    for name, member in vars(kind).items():
        if not name.startswith("_"):
            yield _call(f"{owner}.{name}", member) if callable(member) else f"{owner}.{name}"


def results():
    for method, kind in _RESULTS.items():
        names = getattr(kind, "_fields", None) or [one.name for one in dataclasses.fields(kind)]
        yield from (f"{method}.{name}" for name in names if f"{method}.{name}" not in _PRIVATE)


def commands(command=None, path="scoreledger"):
    command = command or typer.main.get_command(app)
    yield path
    for one in command.params:
        is_option = one.param_type_name == "option"
        words = " ".join([*one.opts, *one.secondary_opts]) if is_option else f"<{one.metavar}>"
        choices = getattr(one.type, "choices", None)
        facts = [
            "|".join(choices) if choices else "flag" * getattr(one, "is_flag", False),
            "repeats" * (one.multiple or one.nargs == -1),
            "required" * one.required,
            f"${one.envvar}" * bool(one.envvar),
            f"default {one.default}" * (one.default not in (None, False, "")),
        ]
        yield f"{path} {words} {', '.join(filter(None, facts))}".rstrip()
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def tables():
    database = Database.empty()
    for table in TABLES:
        for column, kind, *_ in database.rows(database.ready_for(f"DESCRIBE {table}")).values:
            yield f"{table}.{column} {kind}"


def sql_metrics():
    for name in macros.NAMES:
        head = re.search(rf"(?s){name}\(.*?\)(?=\s+AS\b)", macros._definition(name))
        yield " ".join(head[0].split())


def agent_routes():
    routes = agent_api.AgentApi(*[None] * 7).routes()
    return (f"{method} {path}" for method, path in routes if method != "*")


def event_fields():
    for name, body in events.BODY_TYPES.items():
        yield from (f"{name} {field.name}" for field in msgspec.structs.fields(body))


def file_keys():
    for name, table in _FILES.items():
        yield from (f"{name}.{field}" for field in table.__struct_fields__)


def steady_options():
    return steady.SteadyOptions.model_fields


def interface():
    parts = (
        *(python, results, commands, tables, sql_metrics, agent_routes),
        *(event_fields, file_keys, steady_options),
    )
    return [f"{part.__name__}: {line}" for part in parts for line in part()]


if __name__ == "__main__":
    pinned = PINNED.read_text().splitlines()
    with PINNED.open("a") as file:
        file.writelines(f"{line}\n" for line in interface() if line not in pinned)
