"""The result of one check on one task."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_MAX_DETAIL_CHARS = 400

type Result = Literal["pass", "fail", "skip"]


class Finding(NamedTuple):
    task: str
    check: str
    result: Result
    detail: str


@dataclass
class Findings:
    task: str
    rows: list[Finding] = field(default_factory=list)

    def note(self, check: str, problem: str | None, otherwise: str = "") -> None:
        """The check fails if there is a `problem`, and else passes with the detail `otherwise`."""
        self._add(check, "fail" if problem else "pass", problem or otherwise)

    def skip(self, check: str, why: str) -> None:
        self._add(check, "skip", why)

    def _add(self, check: str, result: Result, detail: str) -> None:
        if len(detail := " ".join(detail.split())) > _MAX_DETAIL_CHARS:
            half = _MAX_DETAIL_CHARS // 2  # an error's last line says most
            detail = f"{detail[:half]} ... {detail[-half:]}"
        self.rows.append(Finding(self.task, check, result, detail))


def exactly(score: float | None) -> str:
    """With every digit, to be copied into a checks.toml."""
    return "no score" if score is None else repr(score).removesuffix(".0")
