"""What each agent spent after its last improvement: the part of the budget that bought nothing."""

from dataclasses import asdict, dataclass

COLUMNS = ["episode_id", "best", "submissions_after", "tokens_after", "repeats"]


@dataclass
class Plateau:
    best: float | None = None
    submissions_after: int = 0
    tokens_after: int | None = None
    repeats: int = 0  # submissions of the very bytes that it had sent before


def fold(events):
    plateaus, sent, observed = {}, {}, set()
    for event in events:
        body, episode_id = event.body, event.chain.removeprefix("episode.")
        if event.type == "episode.started":  # a retry starts again
            plateaus[episode_id], sent[episode_id] = Plateau(), set()
        elif event.type == "model.request":  # then the gateway counts, and not the agent
            observed.add(episode_id)
        plateau = plateaus.get(episode_id)
        charge = "model.reply" if episode_id in observed else "usage"
        if event.type == "submission":
            plateau.repeats += body.content_ref in sent[episode_id]
            sent[episode_id].add(body.content_ref)
        elif event.type == charge and body.usage.n_total_tokens is not None:
            plateau.tokens_after = (plateau.tokens_after or 0) + body.usage.n_total_tokens
        elif event.type == "verdict":
            plateau.submissions_after += 1
            if body.score is not None and (plateau.best is None or body.score > plateau.best):
                plateau.best, plateau.submissions_after = body.score, 0
                plateau.tokens_after = plateau.tokens_after and 0
    for episode_id, plateau in plateaus.items():
        if plateau.best is not None:
            yield {"episode_id": episode_id} | asdict(plateau)
