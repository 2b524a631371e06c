"""A command's output: messages on stderr, and rows as a table, JSON, CSV or Markdown.

`--format json` is exact. The other formats show control characters as escapes, and CSV puts `'`
before text that a spreadsheet would run as a formula.

`export --to parquet` and `--to csv` write a file for each table into a new folder. Like a bundle,
they withhold scorers' notes that could reveal hidden data, which `sql` shows. Those CSV files are
for spreadsheets: they have a byte order mark, and `'` also goes before text that looks like a
number or a date, such as `007`.
"""

import csv
import io
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import datetime
from pathlib import Path

from scoreledger.cli.options import Format
from scoreledger.errors import InputError
from scoreledger.projections.query_result import Record, Rows
from scoreledger.text import CONTROL_CHARACTER, cell, is_number, printable, spreadsheet_cell

_ZIP_MAGIC = b"PK\x03\x04"
_PARAGRAPH_WIDTH = 100
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def say(line: str) -> None:
    """Tells the user, on stderr. A terminal that has gone away is no reason to stop a run."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def warn(problem: str) -> None:
    say(f"warning: {problem}")


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def says_yes(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def printing_to(path: Path | None) -> Iterator[None]:
    """Sends what is printed in the block to `path`, whole or not at all."""
    from scoreledger.files import replace_file  # not for --help, which loads this module

    if path is None or str(path) == "-":
        yield
        return
    _check_writable(path)
    printed = io.BytesIO()
    with io.TextIOWrapper(printed, "utf-8", "backslashreplace", write_through=True) as stream:
        with redirect_stdout(stream):
            yield
        content = printed.getvalue()
    try:
        if path.exists() and not path.is_file():  # such as a pipe
            path.write_bytes(content)
        else:
            replace_file(path.resolve(), content, mode=0o666)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    say(f"wrote {path}")


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder: name a file")
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isfile(path):
        with path.open("rb") as file:
            if file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC:
                raise InputError(f"{path} is a zip file, perhaps a bundle: name another file")


def show(rows: Rows, output: Format, *, for_people: Rows | None = None) -> None:
    """`for_people` is a shorter form of the same rows, for a table or Markdown."""
    match output:
        case Format.JSON:
            _print_json(rows)
        case Format.CSV:
            print_csv_lines([rows.columns, *rows.values])
        case Format.MARKDOWN:
            _print_markdown(for_people or rows)
        case Format.TABLE:
            _print_table(for_people or rows)
    sys.stdout.flush()


def is_for_people(output: Format) -> bool:
    return output in (Format.TABLE, Format.MARKDOWN)


def show_heading(title: str, output: Format) -> None:
    print(f"\n**{as_markdown(title)}**\n" if output == Format.MARKDOWN else f"\n{printable(title)}")


def show_paragraph(words: str, output: Format) -> None:
    print(f"\n{words if output == Format.MARKDOWN else textwrap.fill(words, _PARAGRAPH_WIDTH)}")


def without_empty_columns(rows: Rows) -> Rows:
    filled = [any(cell(row[i]) for row in rows.values) for i in range(len(rows.columns))]
    kept = [i for i, is_filled in enumerate(filled) if is_filled or not rows.values]
    return Rows([rows.columns[i] for i in kept], [[row[i] for i in kept] for row in rows.values])


def table_of(lines: Sequence[Record]) -> Rows:
    """Uses the first line's keys as columns, except those that are empty in every line."""
    return without_empty_columns(Rows.of(list(lines[0]) if lines else [], lines))


def json_lines(rows: Rows) -> list[str]:
    import msgspec  # not for --help, which loads this module

    encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode
    lines = []
    for record in rows.records():
        safe = {name: _for_json(value) for name, value in record.items()}
        lines.append(CONTROL_CHARACTER.sub(lambda c: f"\\u{ord(c[0]):04x}", encode(safe).decode()))
    return lines


def _print_json(rows: Rows) -> None:
    lines = json_lines(rows)
    sys.stdout.buffer.write(("[\n" + ",\n".join(lines) + "\n]\n" if lines else "[]\n").encode())


def _for_json(value: object) -> object:
    if isinstance(value, datetime):
        return f"{value.isoformat()}Z"
    return printable(value) if isinstance(value, str) and _has_surrogates(value) else value


def _has_surrogates(text: str) -> bool:
    return not text.isascii() and any("\ud800" <= c <= "\udfff" for c in text)


def print_csv_lines(lines: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(spreadsheet_cell, line) for line in lines)


def markdown_line(values: Iterable[object]) -> str:
    return f"| {' | '.join(as_markdown(cell(value)) for value in values)} |"


def _print_markdown(rows: Rows) -> None:
    if rows.columns:
        rule = "|".join("---:" if is_numeric else "---" for is_numeric in _numeric_columns(rows))
        print(markdown_line(rows.columns), f"|{rule}|", *map(markdown_line, rows.values), sep="\n")


def as_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _print_table(rows: Rows) -> None:
    from rich.cells import cell_len

    lines = [[printable(cell(value)) for value in row] for row in [rows.columns, *rows.values]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = _numeric_columns(rows)
    has_header = any(rows.columns)
    for line in lines if has_header else lines[1:]:
        padded = []
        for text, width, is_numeric in zip(line, widths, numeric, strict=True):
            gap = " " * (width - cell_len(text))
            padded.append(gap + text if is_numeric else text + gap)
        print(("" if has_header else "  ") + "  ".join(padded).rstrip())


def _numeric_columns(rows: Rows) -> list[bool]:
    return [any(is_number(row[i]) for row in rows.values) for i in range(len(rows.columns))]
