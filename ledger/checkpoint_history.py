"""What a whole log's `checkpoint` and `receipt` events have said so far."""

from dataclasses import dataclass, field

from scoreledger.ledger.checkpoints import Checkpoint
from scoreledger.ledger.events import CheckpointLogged


@dataclass(slots=True)
class CheckpointHistory:
    bound: dict[int, bytes] = field(default_factory=dict)  # by size: the roots that bind heads
    receipts: set[str] = field(default_factory=set)  # the hashes of their bodies
    heads_size: int = -1  # of the log that the latest heads are of
    _count: int = 0  # of `checkpoint` events
    _covered: int = 0  # the other events that the latest heads cover
    _published: tuple[str, int] | None = None  # the latest, with the other events that it covers

    def add(self, body: CheckpointLogged, logged: Checkpoint, with_it: Checkpoint) -> None:
        """`logged` is the checkpoint in the event, and `with_it` the one whose last leaf it is."""
        if body.heads:
            self.bound[with_it.size] = with_it.root
            self.heads_size, self._covered = logged.size, logged.size - self._count
        elif body.published:
            self._published = body.text, self._covered
        self._count += 1

    def binds_heads(self, checkpoint: Checkpoint) -> bool:
        return self.bound.get(checkpoint.size) == checkpoint.root

    def still_published(self, size: int) -> str | None:
        """The latest published checkpoint, if a log of this size adds only checkpoints to it."""
        text, covered = self._published or (None, 0)
        return text if covered == size - self._count else None
