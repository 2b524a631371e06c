"""Makes and checks the proofs that some chains are whole, and part of a log that is not shown."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial

from scoreledger.errors import VerificationError
from scoreledger.ledger import attempt_proofs
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.bundle.contents import Excerpt, Inclusion, Stage
from scoreledger.ledger.checkpoints import Note, heads_root
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.merkle import Prover, is_consistent, root_from_inclusion
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import Head, Record, alias_in
from scoreledger.ledger.verifier import LedgerVerifier, rewritten


def is_shown(chain: str, episodes: Collection[str]) -> bool:
    """Every sweep's is, if only as envelopes: their labels show that no attempt is left out."""
    kind, _, name = chain.partition(".")
    return kind != "episode" or name in episodes


class ExcerptProver:
    """Takes every record of the log. `published` are the sizes of the checkpoints to prove."""

    def __init__(self, published: Iterable[int]) -> None:
        self._published = set(published)
        self._tree = Prover()
        self._aliases: dict[str, str] = {}
        self._positions: dict[str, int] = {}
        self._stages: dict[int, dict[str, Head]] = {}
        self._changed: dict[str, Head] = {}

    def add(self, record: Record) -> None:
        chain = record.envelope.chain
        if alias := alias_in(record.envelope):
            self._aliases[chain] = alias
        self._positions[chain] = self._tree.size
        self._changed[self._aliases.get(chain, chain)] = record.head
        self._tree.append(record.hash)
        if self._tree.size in self._published:
            self._stages[self._tree.size], self._changed = self._changed, {}

    def excerpt(self, sweeps: Collection[str], episodes: Collection[str]) -> Excerpt:
        stages = {self._tree.size: self._changed} | self._stages
        return Excerpt(
            sorted(sweeps),
            sorted(episodes),
            [Stage(size, stages[size], self._tree.consistency(size)) for size in sorted(stages)],
            {
                chain: Inclusion(position, self._tree.inclusion(position))
                for chain, position in self._positions.items()
                if is_shown(chain, episodes)
            },
        )


def published_size(event: ev.Event) -> int | None:
    if isinstance(event.body, ev.CheckpointLogged) and event.body.published:
        return Note.parse(event.body.text, event.place).checkpoint.size
    return None


class ExcerptVerifier(LedgerVerifier):
    """Checks what `ExcerptProver` wrote. The lettered steps are those of docs/log-format.md."""

    may_withhold = True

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
        self._plans: list[tuple[ev.SweepEpisode, Record]] = []  # of its episodes
        self._earlier_proofs: dict[str, bytes] = {}
        self._withheld_labels: set[str] = set()
        self._series_key = b""
        self._names = {id_: {id_} for id_ in self.episodes}  # what a checkpoint may call each

    def finish(self) -> None:
        super().finish()
        if not self.keys:
            raise VerificationError("the bundle's events were removed: it has none")
        self._check_labels()
        self._check_own()
        for note in self._published:
            self._check_published(note)

    def check_scope(self, state: LabState) -> None:
        # D. It holds all that its sweeps and episodes call for.
        sweeps, episodes = self._excerpt.sweeps, self._excerpt.episodes
        if unknown := (set(sweeps) - state.sweeps.keys()) | (self.episodes - state.specs.keys()):
            raise VerificationError(f"the bundle claims {min(unknown)[:64]!r}, which no plan has")
        if partly_shown := next((id_ for id_ in sweeps if state.sweeps[id_].withheld), None):
            raise VerificationError(
                f"an attempt is unreported: the bundle withholds a plan of sweep {partly_shown}"
            )
        if missing := contents.required_episodes(state, sweeps, episodes) - self.episodes:
            spec = contents.planned_specs(state)[min(missing)]
            raise VerificationError(
                f"an attempt is unreported: the bundle lacks episode {spec.id}, "
                f"attempt {spec.attempt} of {spec.agent} on {spec.task}"
            )

    def _check(self, record: Record, where: str) -> None:
        super()._check(record, where)
        envelope = record.envelope
        self._unmet.discard((self.aliases.get(envelope.chain, envelope.chain), record.head))
        if record.is_withheld:
            self._withheld_labels.update(filter(None, [envelope.series]))
        elif not envelope.chain.startswith("episode."):
            match body := record.event().body:
                case ev.SweepEpisode() if body.spec.id in self.episodes:
                    self._plans.append((body, record.withheld()))
                case ev.SeriesProofs():
                    self._earlier_proofs |= body.proofs
                case ev.SeriesKey():
                    self._series_key = body.public_key

    def _check_labels(self) -> None:
        # E. Its episodes have the labels that the lab's VRF gives, and no withheld plan has one.
        is_proof = cache(partial(attempt_proofs.is_proof, self._series_key))
        for plan, record in self._plans:
            if plan.proof is None and not self._withheld_labels:
                continue  # as in format 1, every plan is shown
            of = attempt_proofs.series_of(plan.spec)
            proof = plan.proof or self._earlier_proofs.get(of, b"")
            label = attempt_proofs.label(proof) if is_proof(of.encode(), proof) else None
            if label is None or record.envelope.series not in (None, label):
                raise VerificationError(
                    f"{record.place} lacks the label of its series, so attempts could be hidden"
                )
            if label in self._withheld_labels:
                raise VerificationError(
                    "an attempt is unreported: the bundle withholds the plan of another attempt "
                    f"of {plan.spec.agent} on {plan.spec.task}"
                )
            self._names[plan.spec.id].add(attempt_proofs.alias(proof, plan.spec.id))

    def _heads_of(self, note: Note) -> dict[str, Head]:
        size, heads = note.checkpoint.size, dict[str, Head]()
        for stage in self._excerpt.stages:
            heads |= stage.heads
            if stage.size == size:
                break
        return heads

    def _of_shown_chains(self, heads: dict[str, Head]) -> dict[str, dict[str, Head]]:
        """By chain, its heads under each of its names. A sound log has one."""
        found = {chain: {chain: head} for chain, head in heads.items() if is_shown(chain, ())}
        for episode_id, names in self._names.items():
            if own := {one: heads[one] for one in map(ev.episode_chain, names) if one in heads}:
                found[ev.episode_chain(episode_id)] = own
        return found

    def _check_own(self) -> None:
        own, heads = self._own, self._heads_at[self._own]

        # A. The last key signed the bundle's checkpoint, and the heads are that checkpoint's.
        self._check_ledger_of(own)
        own.check_signature(self.keys[-1])
        if heads_root(heads) != own.checkpoint.heads_root:
            raise VerificationError(f"the bundle's list of chains is not that of {own.place}")

        # B. Each chain that is shown ends at its head, and that event is in the Merkle tree.
        due = self._of_shown_chains(heads)
        for chain in {*due, *self.heads}:
            found, name = self.heads.get(chain, Head()), self.aliases.get(chain, chain)
            if (wanted := due.get(chain, {})) != {name: found}:
                length = sum(head.length for head in wanted.values())
                raise VerificationError(
                    f"{chain} was removed, cut short or added to: the bundle has {found.length} "
                    f"of its events, and should have the {length} of its checkpoint"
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
            and all(
                self._unmet.isdisjoint(one.items()) for one in self._of_shown_chains(heads).values()
            )
        ):
            raise rewritten(note)
