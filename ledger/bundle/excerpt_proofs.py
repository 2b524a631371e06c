"""Makes and checks the proofs that some chains are whole, and part of a log that is not shown."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from itertools import islice

from scoreledger.errors import VerificationError
from scoreledger.ledger import attempt_proofs
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.bundle.contents import Excerpt, Inclusion, Stage
from scoreledger.ledger.checkpoints import Note, heads_root
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.merkle import Prover, is_consistent, root_from_inclusion
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.receipts import LoggedReceipt, ReceiptIndex
from scoreledger.ledger.records import Head, Record
from scoreledger.ledger.verifier import (
    LedgerVerifier,
    LoggedHeads,
    Signatures,
    logged_heads,
    rewritten,
)


def is_shown(chain: str, episodes: Collection[str]) -> bool:
    """Every sweep's is, if only as envelopes: their labels show that no attempt is left out."""
    kind, _, name = chain.partition(".")
    return kind != "episode" or name in episodes


class LoggedCheckpoints:
    """Where a partial bundle ends, and what it proves, by the events of the lab's chain."""

    def __init__(self, events: Iterable[ev.Event], anchor: Note) -> None:
        """`anchor` is the lab's own checkpoint. A bundle can end at it only in format 1."""
        self.end: Note | None = None  # the latest checkpoint whose heads are signed
        self.heads_sizes: set[int] = set()  # of the logs that `checkpoint` events have heads of
        self.to_prove: dict[int, Note] = {}  # by size: the checkpoints that outsiders may hold
        for event in events:
            if isinstance(body := event.body, ev.CheckpointLogged | ev.Receipt):
                note = Note.parse(body.text, event.place)
                if note.checkpoint.size < anchor.checkpoint.size:
                    self._add(body, note)
        if anchor.checkpoint.heads_root:
            self.end = anchor

    def _add(self, body: ev.CheckpointLogged | ev.Receipt, note: Note) -> None:
        if isinstance(body, ev.CheckpointLogged) and body.heads:
            self.end = note
            self.heads_sizes.add(note.checkpoint.size)
            return
        if note.checkpoint.heads_root:
            self.end = note
        if isinstance(body, ev.Receipt) or body.published:
            self.to_prove[note.checkpoint.size] = note


type Leaf = tuple[str, int, str | None, bytes]  # an event's chain, index, alias and hash
type _Ends = dict[str, tuple[int, int]]  # by chain: the position and the index of its last event


class ExcerptProver:
    def __init__(self, checkpoints: LoggedCheckpoints, log: Iterable[Leaf]) -> None:
        assert checkpoints.end is not None
        size = checkpoints.end.checkpoint.size
        self._checkpoints = checkpoints
        self._aliases: dict[str, str] = {}
        self._grown: dict[int, _Ends] = {}  # by a checkpoint's size: since the one before it
        sizes = {*checkpoints.heads_sizes, *checkpoints.to_prove, size}
        hashes, grown = bytearray(), dict[str, tuple[int, int]]()
        for position, (chain, index, alias, hash_) in enumerate(islice(log, size)):
            hashes += hash_
            grown[chain] = position, index
            if alias:
                self._aliases[chain] = alias
            if position + 1 in sizes:
                self._grown[position + 1], grown = grown, {}
        self._tree = Prover(hashes)

    def lengths(self, episodes: Collection[str]) -> dict[str, int]:
        """Of the chains in a bundle of these episodes, with the event that logs its checkpoint."""
        lengths = {chain: index + 1 for chain, (_, index) in self._shown(episodes).items()}
        lengths[ev.LAB_CHAIN] += self._tree.size in self._checkpoints.heads_sizes
        return lengths

    def excerpt(
        self, sweeps: Collection[str], episodes: Collection[str], registration: str | None = None
    ) -> Excerpt:
        tree, logged, stages = self._tree, list[dict[str, Head]](), list[Stage]()
        since_logged, since_stage = dict[str, Head](), dict[str, Head]()
        for size, grown in self._grown.items():
            since_logged |= (heads := self._heads(grown))
            since_stage |= heads
            if size in self._checkpoints.heads_sizes:
                logged.append(since_logged)
                since_logged = {}
            note = self._checkpoints.to_prove.get(size)
            if note.checkpoint.heads_root if note else (size == tree.size and not logged):
                stages.append(Stage(size, since_stage, tree.consistency(size)))  # a fourth line
                since_stage = {}
            elif note:
                stages.append(
                    Stage(size, {}, tree.consistency(size), tree.inclusion(size - 1, size))
                )
        inclusions = {
            chain: Inclusion(position, tree.inclusion(position))
            for chain, (position, _) in self._shown(episodes).items()
        }
        return Excerpt(sorted(sweeps), sorted(episodes), stages, inclusions, registration, logged)

    def _shown(self, episodes: Collection[str]) -> _Ends:
        ends = (end for grown in self._grown.values() for end in grown.items())
        return {chain: end for chain, end in ends if is_shown(chain, episodes)}

    def _heads(self, ends: _Ends) -> dict[str, Head]:
        """By the names that checkpoints give the chains."""
        heads = {}
        for chain, (position, index) in ends.items():
            name = ev.episode_chain(self._aliases[chain]) if chain in self._aliases else chain
            heads[name] = Head(index + 1, self._tree.leaf(position).hex())
        return heads


class ExcerptVerifier(LedgerVerifier):
    """Checks what `ExcerptProver` wrote. The lettered steps are those of docs/log-format.md."""

    may_withhold = True

    def __init__(
        self,
        trusted: PublicKey | None,
        own: Note,
        published: Sequence[Note],
        excerpt: Excerpt,
        signatures: Signatures = "last",
    ) -> None:
        super().__init__(trusted, signatures)
        self.episodes = frozenset(excerpt.episodes)
        self._own = own
        self._published = published
        self._excerpt = excerpt
        self._stages = {stage.size: stage for stage in excerpt.stages}
        self.receipts = ReceiptIndex()
        listed = [*(stage.heads for stage in excerpt.stages), *excerpt.heads]
        self._unmet = {pair for heads in listed for pair in heads.items()}
        self._heads_events: list[tuple[LoggedHeads, bytes]] = []  # with their hashes
        self._closing: tuple[LoggedHeads, Head] | None = None  # with the lab's head before it
        self._plans: list[tuple[ev.SweepEpisode, Record]] = []  # of its episodes
        self._earlier_proofs: dict[str, bytes] = {}
        self._withheld_labels: set[str] = set()
        self._series_key = b""
        # By each name that a checkpoint may give it: the chain of one of its episodes.
        self._chains = {chain: chain for chain in map(ev.episode_chain, self.episodes)}

    def finish(self) -> None:
        if not self.keys:
            raise VerificationError("the bundle's events were removed: it has none")
        self._check_labels()
        self._check_own()
        self._unchecked.clear()  # the signed root covers each chain's head
        super().finish()
        self._check_published()
        self._check_receipts()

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
        self._closing = None
        if heads := logged_heads(record):
            self._heads_events.append((heads, record.hash))
            self._closing = heads, Head(envelope.index, envelope.prev)
        elif record.is_withheld:
            self._withheld_labels.update(filter(None, [envelope.series]))
        elif not envelope.chain.startswith("episode."):
            match body := (event := record.event()).body:
                case ev.Receipt():
                    self.receipts.receipts.append(LoggedReceipt.of(event))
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
            alias = attempt_proofs.alias(proof, plan.spec.id)
            self._chains[ev.episode_chain(alias)] = ev.episode_chain(plan.spec.id)

    def _of_shown_chains(self, heads: dict[str, Head]) -> dict[str, dict[str, Head]]:
        """By chain, its heads under each of its names. A sound log has one."""
        found = defaultdict[str, dict[str, Head]](dict)
        for name, head in heads.items():
            if chain := name if is_shown(name, ()) else self._chains.get(name):
                found[chain][name] = head
        return found

    def _check_own(self) -> None:
        own, ends = self._own, dict(self.heads)

        # A. The last key signed the bundle's checkpoint, and the heads are that checkpoint's.
        self._check_ledger_of(own)
        own.check_signature(self.keys[-1])
        if own.checkpoint.heads_root:
            heads = _merged(stage.heads for stage in self._excerpt.stages)
            listed, signed = [heads, *self._excerpt.heads], [own.checkpoint.heads_root]
        else:
            if self._closing is None or self._closing[0].note.checkpoint != own.checkpoint:
                raise VerificationError(
                    f"the bundle was cut short or added to: its last event must log {own.place}"
                )
            ends[ev.LAB_CHAIN], heads = self._closing[1], _merged(self._excerpt.heads)
            listed, signed = self._excerpt.heads, []
        if list(map(heads_root, listed)) != signed + [one.root for one, _ in self._heads_events]:
            raise VerificationError(f"the bundle's list of chains is not that of {own.place}")

        # B. Each chain that is shown ends at its head, and that event is in the Merkle tree.
        due = self._of_shown_chains(heads)
        for chain in {*due, *ends}:
            found, name = ends.get(chain, Head()), self.aliases.get(chain, chain)
            if (wanted := due.get(chain, {})) != {name: found}:
                length = sum(head.length for head in wanted.values())
                raise VerificationError(
                    f"{chain} was removed, cut short or added to: the bundle has {found.length} "
                    f"of its events, and should have the {length} of its checkpoint"
                )
        for chain, head in ends.items():
            proof = self._excerpt.inclusions.get(chain, Inclusion(0, []))
            leaf, size = bytes.fromhex(head.hash), own.checkpoint.size
            if root_from_inclusion(leaf, proof.position, size, proof.path) != own.checkpoint.root:
                raise VerificationError(f"{chain} is not part of the log that {own.place} covers")

    def _check_published(self) -> None:
        # C. The log extends each published or receipted checkpoint, and so does each shown chain.
        for note in self._published:
            stage = self._stage_of(note)
            if signed := note.checkpoint.heads_root:
                earlier = (one for one in self._excerpt.stages if one.size <= stage.size)
                heads = _merged(one.heads for one in earlier)
                if heads_root(heads) != signed:
                    raise rewritten(note)
            else:
                heads = _merged(self._excerpt.heads[: self._count_bound(note, stage)])
            self._lengths_met(heads, note)
            self._heads_at[note] = heads

    def _check_receipts(self) -> None:
        done = 0
        for receipt in sorted(self.receipts.receipts, key=lambda one: one.size):
            count = self._count_bound(receipt.note, self._stage_of(receipt.note))
            heads, done = _merged(self._excerpt.heads[done:count]), count
            self.receipts.note_lengths(receipt.size, self._lengths_met(heads, receipt.note))

    def _stage_of(self, note: Note) -> Stage:
        size, own_size = note.checkpoint.size, self._own.checkpoint.size
        self._check_ledger_of(note)
        if not any(map(note.is_signed_by, self.keys)):
            note.check_signature(self.keys[-1])
        if size > own_size:
            raise VerificationError(
                f"the log's tail is lost: {note.place} covers {size} events, and the "
                f"bundle's log only {own_size}; ask for a newer bundle"
            )
        if (stage := self._stages.get(size)) is None:
            raise VerificationError(
                f"this log never published {note.place}, so history was rewritten. If that did "
                "not come from `scoreledger checkpoint`, check it against a bundle of the whole lab"
            )
        roots = note.checkpoint.root, self._own.checkpoint.root
        if not is_consistent(size, roots[0], own_size, roots[1], stage.consistency):
            raise rewritten(note)
        return stage

    def _count_bound(self, note: Note, stage: Stage) -> int:
        """How many events have heads, up to the one that is the checkpoint's last leaf."""
        _, size, root, _ = note.checkpoint
        events = self._heads_events
        count = bisect_left(events, size, key=lambda one: one[0].note.checkpoint.size)
        if (
            not count
            or root_from_inclusion(events[count - 1][1], size - 1, size, stage.path) != root
        ):
            raise rewritten(note)
        return count

    def _lengths_met(self, heads: dict[str, Head], note: Note) -> dict[str, int]:
        """Of the chains that are shown, each of which must pass through its head."""
        shown = self._of_shown_chains(heads)
        if not all(self._unmet.isdisjoint(one.items()) for one in shown.values()):
            raise rewritten(note)
        return {chain: head.length for chain, one in shown.items() for head in one.values()}


def _merged(lists: Iterable[dict[str, Head]]) -> dict[str, Head]:
    return {name: head for heads in lists for name, head in heads.items()}
