"""Finds the tables and macros that a query names, with the tokenizer of DuckDB's own parser.

DuckDB's other calls do not fit: `get_table_names` binds the query, so it fails on tables that are
yet to be made, and `json_serialize_sql` takes nothing but a SELECT.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import duckdb

# The keywords after which a comma no longer comes before a table.
_AFTER_FROM_CLAUSE = {
    *("select", "where", "group", "having", "window", "qualify", "order", "limit"),
    *("union", "intersect", "except", "with", "values", ";"),
}


class Token(NamedTuple):
    kind: str  # identifier, keyword, operator, string_const or numeric_const
    text: str  # in lower case, and without its quotes
    start: int  # in bytes

    @property
    def is_name(self) -> bool:
        """Many keywords are also allowed as names."""
        return self.kind in ("identifier", "keyword")


def tokens(query: str) -> list[Token]:
    """Returns every token except comments."""
    source = query.encode()
    starts = [*duckdb.tokenize(query), (len(source), None)]
    return [
        Token(kind.name, _unquoted(source[start:end].decode(errors="replace"), kind.name), start)
        for (start, kind), (end, _) in pairwise(starts)
        if kind and kind.name != "comment"
    ]


def tables_read(query: str) -> Iterator[tuple[str | None, str]]:
    """The schema, if it is given, and the name of each table in the query's FROM clauses."""
    found = tokens(query)
    in_from_clause = [False]  # for each bracket that is open
    expects_table = False
    for at, token in enumerate(found):
        match token.text if token.kind in ("keyword", "operator") else None:
            case "from" | "join" if not at or found[at - 1].text != "distinct":
                in_from_clause[-1] = expects_table = True
            case ",":
                expects_table = in_from_clause[-1]
            case "(" | "[" | "{":
                in_from_clause.append(expects_table)
            case ")" | "]" | "}" if len(in_from_clause) > 1:
                in_from_clause.pop()
            case word if word in _AFTER_FROM_CLAUSE:
                in_from_clause[-1] = expects_table = False
            case _ if expects_table:
                expects_table = False
                match found[at : at + 3]:
                    case [schema, Token("operator", "."), table]:
                        yield schema.text, table.text
                    case _ if token.is_name:
                        yield None, token.text


def names_in(query: str) -> set[str]:
    """Every name outside comments. Strings count, since a metric takes its table's name as one."""
    names, texts = set[str](), [query]
    while texts:
        for token in tokens(texts.pop()):
            if token.kind == "string_const" and token.text not in names:
                texts.append(token.text)
            if token.kind == "string_const" or token.is_name:
                names.add(token.text)
    return names


def _unquoted(written: str, kind: str) -> str:
    text = written.strip().lower()
    if kind == "identifier" and text.startswith('"'):
        return text[1:-1].replace('""', '"')
    if kind != "string_const":
        return text
    if text.startswith("$"):  # $tag$ ... $tag$
        return text[1:].partition("$")[2][:-1].rpartition("$")[0]
    return text.partition("'")[2][:-1].replace("''", "'")
