"""How the episodes of a check ended."""

import re
from pathlib import Path
from typing import NamedTuple

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.projections.database import Database
from scoreledger.runner.traces.files import tail_of

_ENDS = """
    SELECT episode_id, episodes.original_reward, coalesce(episodes.cause, episodes.status),
        coalesce(episodes.reason, ''), coalesce(episodes.detail, ''), episodes.exception_type,
        coalesce(ending.rewards, MAP {}), coalesce(last_words, '')
    FROM episodes
    JOIN log.results USING (episode_id)
    LEFT JOIN (
        SELECT episode_id, arg_max(text, line) AS last_words
        FROM clues WHERE source = 'verifier' GROUP BY ALL
    ) USING (episode_id)
"""


class EpisodeEnd(NamedTuple):
    episode_id: str  # as it is logged
    reward: float | None  # None too where a verifier gives several, and none is the primary one
    cause: str
    reason: str
    detail: str
    exception_type: str | None
    rewards: dict[str, float]  # a verifier's, by name
    verifier_last_words: str
    logs: Path

    @property
    def why(self) -> str:
        """As a remark after the score."""
        cause = "" if self.cause == "completed" else self.cause
        said = ": ".join(filter(None, (cause, _gist(self.detail) or self.reason)))
        return said and f" ({said})"

    @property
    def failed_script_output(self) -> str:
        """Reads the trial's folder, since a verifier's error replaces it in `detail`."""
        return "\n".join(map(tail_of, sorted(self.logs.glob("trial/**/agent/oracle.txt"))))

    def chosen(self, name: str | None) -> dict[str, float]:
        """The reward of that name, or else the primary one under no name, or else all of them."""
        if name in self.rewards:
            return {name: self.rewards[name]}
        if self.reward is not None:
            return {"": self.reward}
        return {} if "reward" in self.rewards else self.rewards


async def read_ends(lab: LabFolder) -> dict[str, EpisodeEnd]:
    rows = (await Database.of(Source(lab))).rows(_ENDS)
    return {row[0]: EpisodeEnd._make((*row, lab.logs(row[0]))) for row in rows.values}


def _gist(output: str) -> str:
    """Keeps only the last place and the error of a traceback."""
    if places := re.findall(r'File "([^"]*)", (line \d+)', output):
        own = [place for place in places if re.search(r"(^|/)(tests|solution)/", place[0])]
        path, line = (own or places)[-1]
        return f"{Path(path).name}, {line}: {output.strip().splitlines()[-1]}"
    return output
