"""Which projections a bundle can carry, so that its reader gets the same rows from it alone."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from scoreledger.errors import InputError
from scoreledger.ledger.bundle import contents
from scoreledger.projections.custom.tables import CustomTables
from scoreledger.projections.sql_names import names_in

# The tables that a lab's own rules change. No bundle carries those rules.
_CHANGED_BY = {"failure": {"episodes", "failures", "clues"}, "flag": {"flags"}}


class Publishable(NamedTuple):
    texts: dict[str, str]  # the SQL, by the name of its table
    refused: dict[str, str]  # why each of the others is not


def publishable(
    custom: CustomTables, names: Iterable[str], own_rules: Iterable[str] = ()
) -> Publishable:
    """Tries them as the reader of a bundle with just these would run them.

    `own_rules` are the kinds of rules that the lab has.
    """
    texts, refused = {}, {}
    for name in names:
        try:
            texts[name] = _text_of(custom, name)
        except InputError as error:
            refused[name] = str(error)
    trial = custom.as_bundled(texts)
    for name in texts:
        if not trial.make(name):
            refused[name] = trial.problems[name]
        for kind in own_rules:
            if changed := _CHANGED_BY[kind] & _all_names_in(name, texts):
                refused[name] = (
                    f"it reads {min(changed)}, which the lab's own {kind} rules change, "
                    "and no bundle carries those"
                )
    return Publishable({name: texts[name] for name in texts if name not in refused}, refused)


def _text_of(custom: CustomTables, name: str) -> str:
    if custom.files[name].suffix.lower() != ".sql":
        raise InputError("it is Python, which would run as the reader: write it in SQL")
    if not contents.PROJECTION_NAME.fullmatch(name):
        raise InputError("its name must be at most 64 of a-z, 0-9, _, - and spaces: rename it")
    if len((text := custom.sql_of(name)).encode()) > contents.MAX_PROJECTION_BYTES:
        raise InputError(f"it is over {contents.MAX_PROJECTION_BYTES:,} bytes: split it")
    return text


def _all_names_in(name: str, texts: Mapping[str, str]) -> set[str]:
    """Includes the names in the projections that it may read."""
    found, waiting = {name}, [name]
    while waiting:
        new = names_in(texts[waiting.pop()]) - found
        found |= new
        waiting += new & texts.keys()
    return found
