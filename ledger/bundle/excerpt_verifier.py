"""Checks that a bundle's chains are whole, and are part of a log that is not shown."""

from collections.abc import Sequence

from scoreledger.ledger.bundle import scope
from scoreledger.ledger.bundle.contents import Excerpt, Inclusion
from scoreledger.ledger.bundle.excerpts import is_shown
from scoreledger.ledger.checkpoints import Note, heads_root
from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.merkle_proofs import is_consistent, root_from_inclusion
from scoreledger.ledger.records import Head, Record
from scoreledger.ledger.verifier import LedgerVerifier, rewritten


class ExcerptVerifier(LedgerVerifier):
    """The lettered steps are those of docs/log-format.md."""

    def __init__(
        self, trusted: PublicKey | None, own: Note, published: Sequence[Note], excerpt: Excerpt
    ) -> None:
        super().__init__(trusted, every_signature=True)
        self.episodes = frozenset(excerpt.episodes)
        self._own = own
        self._published = published
        self._excerpt = excerpt
        self._heads_at = {note: self._heads_of(note) for note in (own, *published)}
        self._unmet = {pair for heads in self._heads_at.values() for pair in heads.items()}

    def finish(self) -> None:
        super().finish()
        if not self.keys:
            raise VerificationError("the bundle's events were removed: it has none")
        self._check_own()
        for note in self._published:
            self._check_published(note)

    def check_scope(self, state: LabState) -> None:
        # D. It holds all that its sweeps and episodes call for.
        sweeps, episodes = self._excerpt.sweeps, self._excerpt.episodes
        if unknown := (set(sweeps) - state.sweeps.keys()) | (self.episodes - state.specs.keys()):
            raise VerificationError(f"the bundle claims {min(unknown)[:64]!r}, which no plan has")
        if missing := scope.required(state, sweeps, episodes) - self.episodes:
            spec = scope.planned(state)[min(missing)]
            raise VerificationError(
                f"an attempt is unreported: the bundle lacks episode {spec.id}, "
                f"attempt {spec.attempt} of {spec.agent} on {spec.task}"
            )

    def _check(self, record: Record, where: str) -> None:
        super()._check(record, where)
        self._unmet.discard((record.envelope.chain, record.head))

    def _heads_of(self, note: Note) -> dict[str, Head]:
        size, heads = note.checkpoint.size, dict[str, Head]()
        for stage in self._excerpt.stages:
            heads |= stage.heads
            if stage.size == size:
                break
        return heads

    def _check_own(self) -> None:
        own, heads = self._own, self._heads_at[self._own]

        # A. The last key signed the bundle's checkpoint, and the heads are that checkpoint's.
        self._check_ledger_of(own)
        own.check_signature(self.keys[-1])
        if heads_root(heads) != own.checkpoint.heads_root:
            raise VerificationError(f"the bundle's list of chains is not that of {own.place}")

        # B. Each chain that is shown ends at its head, and that event is in the Merkle tree.
        for chain in {*heads, *self.heads}:
            wanted = heads.get(chain, Head()) if is_shown(chain, self.episodes) else Head()
            if (found := self.heads.get(chain, Head())) != wanted:
                raise VerificationError(
                    f"{chain} was removed, cut short or added to: the bundle has {found.length} "
                    f"of its events, and should have the {wanted.length} of its checkpoint"
                )
        for chain, head in self.heads.items():
            proof = self._excerpt.inclusions.get(chain, Inclusion(0, []))
            leaf, size = bytes.fromhex(head.hash), own.checkpoint.size
            if root_from_inclusion(leaf, proof.position, size, proof.path) != own.checkpoint.root:
                raise VerificationError(f"{chain} is not part of the log that {own.place} covers")

    def _check_published(self, note: Note) -> None:
        # C. The log extends each published checkpoint, and so does each chain that is shown.
        earlier, own = note.checkpoint, self._own.checkpoint
        self._check_ledger_of(note)
        if not any(map(note.is_signed_by, self.keys)):
            note.check_signature(self.keys[-1])
        if earlier.size > own.size:
            raise VerificationError(
                f"the log's tail is lost: {note.place} covers {earlier.size} events, and the "
                f"bundle's log only {own.size}; ask for a newer bundle"
            )
        stage = next((one for one in self._excerpt.stages if one.size == earlier.size), None)
        if stage is None:
            raise VerificationError(
                f"this log never published {note.place}, so history was rewritten. If that did not "
                "come from `scoreledger checkpoint`, check it against a bundle of the whole lab"
            )
        heads = self._heads_at[note]
        if not (
            is_consistent(earlier.size, earlier.root, own.size, own.root, stage.consistency)
            and heads_root(heads) == earlier.heads_root
            and not any(
                is_shown(chain, self.episodes) and (chain, head) in self._unmet
                for chain, head in heads.items()
            )
        ):
            raise rewritten(note)
