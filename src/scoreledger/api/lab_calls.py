"""What `Lab`'s methods share: checking their arguments, waiting for a use case, and warning."""

import contextlib
import os
import warnings
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

from scoreledger.errors import InputError, system_error
from scoreledger.runner.concurrency import outside_event_loop, run_blocking

type Texts = str | Iterable[str]  # one, or several
type TextsOrPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def call[**P, T](use_case: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Works inside a running event loop too, and raises only our own errors."""
    try:
        return outside_event_loop(use_case, *args, **kwargs)
    except OSError as error:
        raise system_error(error) from error


def wait_for[T](work: Coroutine[Any, Any, T]) -> T:
    return call(run_blocking, work)


def warn_user(text: str) -> None:
    """A Python warning, at the user's own line."""
    ours = (os.path.dirname(__file__), os.path.splitext(contextlib.__file__)[0])
    warnings.warn(text, skip_file_prefixes=ours)


@contextlib.contextmanager
def deferred_warnings() -> Iterator[Callable[[str], None]]:
    """Yields a `warn` for `call` and `wait_for`, whose thread may not have the user's line."""
    texts: list[str] = []
    try:
        yield texts.append
    finally:
        for text in texts:
            warn_user(text)


def as_texts(argument: str, value: Texts) -> list[str]:
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{argument} must be text, or a list of texts")
    return texts


def as_texts_or_paths(argument: str, value: TextsOrPaths) -> list[str]:
    given = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return as_texts(argument, [os.fspath(v) if isinstance(v, os.PathLike) else v for v in given])


def as_names(value: Texts | None) -> list[str]:
    """A filter that matched nothing must not come to mean the whole lab."""
    if value is None:
        return []
    if not (names := as_texts("names", value)):
        raise InputError("names is empty: leave it out to take the whole lab")
    return names


def check_name(argument: str, value: object, *, is_required: bool = False) -> None:
    if not (isinstance(value, str) or (value is None and not is_required)):
        raise InputError(f"{argument} must be text: a name, or a row's episode_id")


def check_range(name: str, value: object, lowest: int, highest: int) -> None:
    if not (isinstance(value, int) and lowest <= value <= highest):
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}")
