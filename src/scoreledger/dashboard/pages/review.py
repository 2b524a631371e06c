"""The review queue: the flags that wait for a decision, and what has not been reviewed."""

from collections import Counter
from itertools import groupby

from scoreledger.api.review.flags import Review
from scoreledger.dashboard.page_context import Context, Page
from scoreledger.errors import InputError

_STATUSES = ("open", "upheld", "dismissed")
_MOST_UNREVIEWED = 200


def review(page: Page) -> Context:
    if (status := page.route.status or "open") not in _STATUSES:
        raise InputError(f"a flag is not {status!r}: it is {', '.join(_STATUSES)}")
    found = Review(page.database, page.selection)
    flags, episodes = found.flags.records(), found.episodes.records()
    shown, pager = page.paginate([one for one in flags if one["status"] == status], (50, 0), "flag")
    counts = Counter(one["status"] for one in flags)
    unreviewed = [one for one in episodes if one["result"] == "not reviewed"]
    return {
        "status": status,
        "counts": {name: counts[name] for name in _STATUSES},
        "results": Counter(one["result"] for one in episodes),
        "flagged": [list(own) for _, own in groupby(shown, lambda flag: flag["episode_id"])],
        "unreviewed": sorted(unreviewed, key=lambda one: not one["is_rewarded"])[:_MOST_UNREVIEWED],
        "rules_problem": page.database.own_flag_rules.problem,
        "pager": pager,
    }
