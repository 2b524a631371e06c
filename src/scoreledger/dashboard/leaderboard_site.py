"""A leaderboard as static pages. They have no script, and load nothing from elsewhere.

`leaderboard build` checks each bundle and Harbor job again, replays included, and says which it
left out and why. The site has:

- Each score, which is the mean of the tasks' means, with two intervals and a range of ranks. If
  each task's attempts all agree, there is no interval for running again.
- Cost against score, a grid of tasks and entries, and each entry's evidence.
- Each entry's bundle, and the command that checks it. A plain Harbor job is not published.
- The registrations that were never submitted, beside the entry with the same subfolder or key, or
  else the same agent and model.

If two submissions have different results for the same episodes, both are left out. So are copies of
one bundle from two entrants, until you remove the wrong one. Rewards are not rescaled, so use tasks
whose rewards are on one scale.
"""

import math
import os
import re
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec
from markupsafe import Markup

from scoreledger.api.leaderboard.rules import Board
from scoreledger.api.leaderboard.standings import Standing, Standings
from scoreledger.dashboard.render import CONTENT_POLICY, asset, render
from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.ledger.model_names import declared_models
from scoreledger.text import counted

_DATA = "leaderboard.json"  # by which a folder is known to be an earlier site
_OWN_FOLDERS = ("entries", "rules")
_MOST_TICKS = 5


class Scale(NamedTuple):
    low: float
    high: float
    ticks: list[float]
    is_log: bool = False

    def percent(self, value: float) -> float:
        low, high, value = map(math.log if self.is_log else float, (self.low, self.high, value))
        return round(100 * min(max((value - low) / (high - low), 0), 1), 2)


class Badge(NamedTuple):
    text: str
    is_weak: bool = False


def check_site_folder(site: Path, submissions: Path, board: Board) -> None:
    """Before the checks, which may take hours."""
    if os.path.lexists(site) and not site.is_dir():
        raise InputError(f"{site} is a file: name a folder for the site")
    for kept in (submissions, board.path):
        if kept.resolve().is_relative_to(site.resolve()):
            raise InputError(f"{site} holds {kept}: give the site a folder of its own")
    taken = [name for name in (*_OWN_FOLDERS, "index.html") if os.path.lexists(site / name)]
    if taken and not (site / _DATA).is_file():
        raise InputError(f"{site / taken[0]} is not from an earlier build: name another --output")


def write_site(standings: Standings, site: Path) -> None:
    """Replaces an earlier build, and keeps other files, such as a host's settings."""
    site.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site, prefix=".") as scratch:
        _write_files(standings, draft := Path(scratch))
        for name in (_DATA, *_OWN_FOLDERS, "index.html"):
            if name in _OWN_FOLDERS:
                remove_folder(site / name)
            (draft / name).replace(site / name)


def _write_files(standings: Standings, site: Path) -> None:
    ranked, board = standings.ranked, standings.board
    slugs = {one.name: _slug(one.name) for one in ranked}
    bounds = [
        value
        for one in ranked
        for value in (one.score.mean, *(one.score.rerun or ()), *(one.score.similar or ()))
    ]
    priced = [one for one in ranked if one.score.cost_usd is not None and not _sets_prices(one)]
    charted = (value for one in priced for value in (one.score.mean, *(one.score.rerun or ())))
    shared = {
        "lab": board.rules.name,
        "standings": standings,
        "rules": board.rules,
        "is_share": standings.is_share,
        "slugs": slugs,
        "badges": {one.name: list(_badges(one)) for one in ranked},
        "models": {one.name: declared_models(one.spec) for one in ranked},
        "means": {
            one.name: {task: fmean(values) for task, values in one.score.by_task.items()}
            for one in ranked
        },
        "scale": _linear_scale(bounds, is_share=standings.is_share),
        "rules_file": (rules_file := _copy_rules(board, site / "rules")),
        "style": Markup(asset("style.css") + asset("leaderboard.css")),
        "policy": f"{CONTENT_POLICY}; form-action 'none'",
    }
    index = shared | {
        "root": "",
        "priced": priced,
        "heights": _linear_scale(charted, is_share=standings.is_share),
        "costs": _cost_scale([one.score.cost_usd or 0.0 for one in priced]),
        "shades": _shades(standings),
    }
    (site / "index.html").write_text(render("site_index", index), "utf-8")
    (entries := site / "entries").mkdir()
    for one in ranked:
        # A zipped job is not published, since nothing has looked for secrets in it.
        is_bundle = one.path.is_file() and one.entry.keys
        bundle = f"entries/{slugs[one.name]}.zip" if is_bundle else None
        if bundle:
            shutil.copyfile(one.path, site / bundle)
        words = ["scoreledger", "leaderboard", "check", bundle or "JOB", "--rules", rules_file]
        words += ["--key", one.entry.keys[-1]] if one.entry.keys else []
        page = shared | {"root": "../", "one": one, "bundle": bundle, "command": shlex.join(words)}
        (entries / f"{slugs[one.name]}.html").write_text(render("site_entry", page), "utf-8")
    records = [one.record() | {"page": f"entries/{slugs[one.name]}.html"} for one in ranked]
    (site / _DATA).write_bytes(msgspec.json.format(msgspec.json.encode(records)))


def _slug(name: str) -> str:
    """A name is a stranger's, and two may differ only in what a file system or a URL drops."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return plain if plain == name else f"{plain}_{sha256(os.fsencode(name)).hexdigest()[:8]}"


def _copy_rules(board: Board, folder: Path) -> str:
    """Also copies the files that a check reads. Returns the rules' path in the site."""
    registration = board.rules.registration
    named = map(board.file, (*registration.timestamp_roots, *registration.witness_keys))
    for path in (*named, *(one.path for one in board.registrations)):
        relative = Path(os.path.relpath(path, board.path.parent))
        if os.path.isfile(path) and ".." not in relative.parts:
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / relative)
    folder.mkdir(exist_ok=True)
    shutil.copyfile(board.path, folder / "rules.toml")
    return f"{folder.name}/rules.toml"


def _badges(one: Standing) -> Iterator[Badge]:
    checked, results = one.checked, [result for _, result in one.entry.results]
    is_signed = bool(one.entry.keys) and one.spec.evidence != "imported"
    yield Badge("signed") if is_signed else Badge("not signed", is_weak=True)
    if one.spec.isolation == "none":
        yield Badge("no sandbox", is_weak=True)
    scored = sum(result.reward is not None for result in results)
    for count, what in ((checked.recomputed, "recomputed"), (checked.replayed, "replayed")):
        if count:
            yield Badge(what if count == scored else f"{count:,} of {scored:,} {what}")
    if not (checked.recomputed or checked.replayed):
        yield Badge("scores reported", is_weak=True)
    if usage := Counter(result.usage_is_observed for result in results if result.tokens):
        yield Badge("usage reported", is_weak=True) if usage[False] else Badge("usage observed")
    if _sets_prices(one):
        yield Badge("its own prices", is_weak=True)
    if retried := sum(bool(result.earlier_tries or result.restarts) for result in results):
        yield Badge(f"{retried:,} run again", is_weak=True)
    if unseen := one.entry.unseen_episodes:
        yield Badge(f"{counted(unseen, 'other episode')} not shown", is_weak=True)
    yield from map(Badge, checked.vouched)


def _sets_prices(one: Standing) -> bool:
    return any(attempt.has_own_prices for attempt in one.entry.attempts)


def _shades(standings: Standings) -> dict[str, Scale]:
    """Tasks may have scales of their own, so each is shaded within its own range."""
    if standings.is_share:
        return {task.name: Scale(0, 1, []) for task in standings.board.rules.tasks}
    shades = {}
    for task in standings.board.rules.tasks:
        means = [0.0, *(fmean(one.score.by_task[task.name]) for one in standings.ranked)]
        shades[task.name] = Scale(min(means), max(means) if max(means) > min(means) else 1, [])
    return shades


def _linear_scale(values: Iterable[float], *, is_share: bool = False) -> Scale:
    known = [min(max(one, 0), 1) if is_share else one for one in values if math.isfinite(one)]
    low, high = min(known, default=0.0), max(known, default=1.0)
    if not 1e-300 < high - low < 1e300 or math.isclose(low, high):
        low, high = (0.0, 1.0) if is_share else (min(low, 0.0), max(high, 1.0))
        return Scale(low, high, [low, high])
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(power * n for n in (1, 2, 5, 10, 20) if (high - low) / (power * n) <= _MOST_TICKS)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Scale(ticks[0], ticks[-1], ticks)


def _cost_scale(costs: list[float]) -> Scale:
    """Logarithmic if the most expensive entry costs over thirty times the cheapest."""
    if not costs or min(costs) <= 0 or max(costs) < 30 * min(costs):
        return _linear_scale([0.0, *costs])
    first, last = math.floor(math.log10(min(costs))), math.ceil(math.log10(max(costs)))
    ticks = [10.0**power for power in range(first, last + 1)]
    return Scale(ticks[0], ticks[-1], ticks[:: -(-len(ticks) // _MOST_TICKS)], is_log=True)
