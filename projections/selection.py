"""Which episodes a report is of, and the tags that split them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from scoreledger.ledger.sql import literal, literals


class Selection(NamedTuple):
    episodes: Collection[str] | None = None  # by default, all
    sweep: str | None = None  # as the user named it
    by: Sequence[str] = ()
    plans: Sequence[str] | None = None  # other sweeps that share its episodes get no headline

    def in_order(self) -> "Selection":
        """Equal selections then print alike."""
        episodes = None if self.episodes is None else sorted(self.episodes)
        return self._replace(episodes=episodes, by=list(self.by))

    @property
    def condition(self) -> str:
        """For a WHERE clause."""
        return "true" if self.episodes is None else f"episode_id IN ({literals(self.episodes)})"

    @property
    def tags(self) -> str:
        """An expression for a JSON object. A pointer can name any tag, which a path cannot."""
        pointers = {tag: "/" + tag.replace("~", "~0").replace("/", "~1") for tag in self.by}
        pairs = (f"{literal(tag)}, tags -> {literal(at)}" for tag, at in pointers.items())
        return f"json_normalize(json_object({', '.join(pairs)}))::JSON"
