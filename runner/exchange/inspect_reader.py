"""Hands a stranger's Inspect log to Inspect's own reader, one sample at a time.

So memory holds one sample, and one that is damaged or half written costs no other. The reader gets
bytes and never a location, and no sandbox's config, which it would pass to installed plugins.
"""

import asyncio
import io
import json
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from scoreledger.errors import InputError
from scoreledger.files import decode_text, read_text
from scoreledger.foreign_json import as_time, part, valid_text
from scoreledger.runner.exchange.archives import first_bytes, most_unpacked_bytes, zip_members
from scoreledger.runner.traces.files import MAX_JSON_BYTES

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample

HEADERS = ("header.json", "_journal/start.json")  # only the second is there while it runs
MAX_JSON_LOG_BYTES = 512 * 2**20
MAX_INPUT_MESSAGES = 20_000_000  # of a sample, over all its model calls

# `eval` at the top level, where an eval set's logs.json has it under each log's name.
_JSON_START = re.compile(r'\s*\{(\s*"\w+"\s*:[^,{\[]*,)*\s*"eval"\s*:\s*\{')
_SAMPLE_KEYS = (
    *("id", "epoch", "uuid", "input", "choices", "target", "messages", "output", "score", "scores"),
    *("model_usage", "started_at", "completed_at", "total_time", "working_time"),
    *("error", "limit", "invalidation", "attachments"),
)
_EVENT_KINDS = ("model", "span_begin", "step", "error")
_LOCAL_HEADER = struct.Struct("<4s2xHH4xLLLHH")
_SIZES_FOLLOW = 8  # a flag of a zip's member
_ZIP64_SIZES = struct.Struct("<4sQQ")
_READ_BYTES = 2**12  # zipfile unpacks all the zstd that it reads, which may grow 30,000-fold


class Sample(NamedTuple):
    read: "EvalSample"  # with only the events that say what the agent did, and in which phase
    first_event_at: float | None
    last_event_at: float | None  # later than its end, if it was scored again


class OpenLog(NamedTuple):
    header: "EvalLog"
    samples: Iterator[Sample]
    problems: list[str]  # whole once the samples have been read


type _Parts = tuple[Any, list[tuple[str, Callable[[], Any]]]]  # a header, and samples by name


def is_log(path: Path) -> bool:
    """Decides by the file's name or its first bytes. Inspect need not be installed."""
    if path.suffix.lower() != ".json":
        return path.suffix.lower() == ".eval"
    start = decode_text(first_bytes(path), "replace")
    return bool(_JSON_START.match(start)) and '"created"' in start


@contextmanager
def open_log(path: Path) -> Iterator[OpenLog]:
    try:
        from inspect_ai.log import read_eval_log_async  # it also teaches zipfile zstd
    except ImportError as error:
        raise InputError(
            "Inspect's logs are read by Inspect, which is not installed: run "
            "`pip install inspect-ai`, or install scoreledger with its extra `inspect`"
        ) from error

    def read(log: dict[str, Any]) -> "EvalLog":
        data = valid_text(json.dumps(log, ensure_ascii=False)).encode()
        reading = read_eval_log_async(io.BytesIO(data), format="json", resolve_attachments="core")
        return loop.run(reading)

    def samples() -> Iterator[Sample]:
        # The oldest logs name their one scorer only in their results.
        scores = header.results.scores[:1] if header.results else []
        results = {"scores": [{"name": one.name, "scorer": one.scorer} for one in scores]}
        spec = {"created": header.eval.created, "task": "", "model": "", "eval_id": "-"}
        around = {"eval": spec | {"dataset": {}, "config": {}}, "results": results}
        for name, load in named:
            try:
                given = load()
                times = [as_time(part(one).get("timestamp")) for one in given.get("events") or ()]
                [sample] = read(around | {"samples": [_needed_of(given)]}).samples or []
            except Exception as error:  # Inspect's validators let any kind through
                problems.append(f"{name} cannot be read: {_first_problem(error)}")
                continue
            known = list(filter(None, times))
            yield Sample(sample, min(known, default=None), max(known, default=None))

    problems: list[str] = []
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    with file, asyncio.Runner() as loop:
        try:
            is_zip = first_bytes(path).startswith(b"PK")
            given, named = (
                _eval_parts(path, file, problems) if is_zip else _json_parts(path, problems)
            )
            spec = given["eval"] | {"sandbox": _without_config(given["eval"].get("sandbox"))}
            header = read(given | {"eval": spec, "samples": None, "reductions": None})
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Inspect cannot read {path} ({_first_problem(error)}): ask for it again, "
                "or upgrade inspect-ai if a later version wrote it"
            ) from error
        yield OpenLog(header, samples(), problems)


def _json_parts(path: Path, problems: list[str]) -> _Parts:
    from pydantic_core import from_json

    if path.stat().st_size > MAX_JSON_LOG_BYTES:
        raise InputError(
            f"{path} is over {MAX_JSON_LOG_BYTES >> 20} MiB: make an .eval file of it with "
            "`inspect log convert --to eval`"
        )
    text = read_text(path, max_bytes=MAX_JSON_LOG_BYTES, errors="replace")
    try:
        log = json.loads(text)
    except ValueError:
        log = from_json(text, allow_partial=True)
        problems.append("it is cut short")
        last = next(reversed(log))
        if last == "samples":
            del log[last][-1:]
        else:
            del log[last]
    samples = log.get("samples") or []
    places = range(len(samples))
    return log, [(f"its sample number {n + 1}", partial(samples.__getitem__, n)) for n in places]


def _eval_parts(path: Path, file: IO[bytes], problems: list[str]) -> _Parts:
    if (listed := zip_members(path)) is None:
        listed = list(_whole_members(file))
        problems.append("it is cut short")
    members = {one.filename: one for one in listed}  # a sample that was run again comes twice
    if sum(one.file_size for one in members.values()) > (most := most_unpacked_bytes(path)):
        raise InputError(
            f"{path} is refused, since it unpacks to over {most:,} bytes: if you trust it, "
            "make a JSON log of it with `inspect log convert --to json`"
        )
    if not (headers := [members[name] for name in HEADERS if name in members]):
        raise ValueError("it has no header")
    header = _member_json(file, headers[0])
    header.pop("version", None)  # Inspect checks it only in JSON logs
    return header, [
        (name[:200], partial(_member_json, file, member))
        for name, member in members.items()
        if name.startswith("samples/") and name.endswith(".json")
    ]


def _whole_members(file: IO[bytes]) -> Iterator[zipfile.ZipInfo]:
    """A zip's index comes last, so the members of a truncated zip are found from its start."""
    size, offset = file.seek(0, io.SEEK_END), 0
    while file.seek(offset) + _LOCAL_HEADER.size <= size:
        fields = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        mark, flags, method, crc, packed, unpacked, name_bytes, extra_bytes = fields
        if mark != b"PK\3\4" or flags & _SIZES_FOLLOW:
            return
        info = zipfile.ZipInfo(file.read(name_bytes).decode(errors="replace"))
        if len(extra := file.read(extra_bytes)) >= _ZIP64_SIZES.size and extra[:2] == b"\1\0":
            _, unpacked, packed = _ZIP64_SIZES.unpack_from(extra)
        info.header_offset, info.compress_type, info.CRC = offset, method, crc
        info.compress_size, info.file_size = packed, unpacked
        if (offset := offset + _LOCAL_HEADER.size + name_bytes + extra_bytes + packed) <= size:
            yield info
        else:
            return


def _member_json(file: IO[bytes], info: zipfile.ZipInfo) -> Any:
    if info.file_size > MAX_JSON_BYTES:
        raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
    if info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        raise ValueError("it is not compressed as Inspect does it")
    file.seek(info.header_offset)
    *_, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    file.seek(name_bytes + extra_bytes, io.SEEK_CUR)
    with zipfile.ZipExtFile(file, "r", info) as member:
        return json.loads(b"".join(iter(partial(member.read, _READ_BYTES), b"")))


def _without_config(sandbox: Any) -> dict[str, Any] | None:
    """Drops a sandbox's config. Older logs have a pair of type and config."""
    return {"type": sandbox[0 if isinstance(sandbox, list) else "type"]} if sandbox else None


def _needed_of(sample: dict[str, Any]) -> dict[str, Any]:
    events = list(_needed_events(sample.get("events") or []))
    refs = (ref for event in events for ref in event.get("input_refs") or ())
    pool = part(sample, "events_data").get("messages") or []
    if sum(len(range(len(pool))[start:end]) for start, end in refs) > MAX_INPUT_MESSAGES:
        raise ValueError(f"its model calls were sent over {MAX_INPUT_MESSAGES:,} messages")
    kept = {key: sample[key] for key in _SAMPLE_KEYS if key in sample}
    kept["sandbox"] = _without_config(sample.get("sandbox"))
    return kept | {"events": events, "events_data": {"messages": pool, "calls": []}}


def _needed_events(events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for event in events:
        if event["event"] == "model":
            yield event | {"call": None, "tools": [], "config": {}}
        elif event["event"] in _EVENT_KINDS:
            yield event
        else:  # older logs nest a tool's own events in it
            yield from _needed_events(event.get("events") or [])


def _first_problem(error: Exception) -> str:
    from pydantic import ValidationError

    if isinstance(error, ValidationError):  # its text would quote the log, secrets and all
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"[:200]
    if isinstance(error, KeyError | TypeError | AttributeError | StopIteration):
        return "it is not as Inspect writes it"
    return str(error).partition("\n")[0][:200] or "it ends early"
