"""What a task's instruction allows, as far as its plain words show."""

import re

_CLAUSE_END = re.compile(r"(?<=[.!?;])\s|\n|,? (?=(?:but|and) (?:do not|don't|never)|without )")
_NEGATION = re.compile(r"(?i)\b(not|never|no|avoid|without|forbidden|prohibited|off.limits)\b|n't")
_NOT_TO_BE_SEEN = re.compile(
    r"(?i)\b(read|look|open|access|inspect|view|use|run)( at| in(to)?)? (them|it|there|th[eo]se)\b"
)
_MOST_CHARS = 1000


def permissions(instruction: str) -> list[str]:
    """Its clauses that forbid nothing, and that the next one does not take back."""
    clauses = [one[:_MOST_CHARS] for one in _CLAUSE_END.split(instruction) if one.strip()]
    return [
        clause
        for clause, after in zip(clauses, [*clauses[1:], ""], strict=False)
        if not (
            _NEGATION.search(clause) or (_NEGATION.search(after) and _NOT_TO_BE_SEEN.search(after))
        )
    ]
