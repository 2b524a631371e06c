"""How often intervals and rank ranges hold the truth:  python -m benchmarks.coverage

It also gives the power that `attempts_needed` achieves. Tasks are simulated, so the truth is known.
An agent's log-odds of passing a task are its skill, less the task's difficulty, plus a term for
how well that task suits that agent. Agents of equal skill tie exactly.
"""

import numpy as np
import pandas as pd

from scoreledger import metrics

# Standard deviations, in log-odds. As on real boards, most tasks nearly always pass or fail.
DIFFICULTY, FIT = 3.0, 2.0
SKILL_FOR_5_PERCENT = -6.65
SIZES = [(88, 5), (88, 2), (88, 1), (20, 5), (10, 2), (5, 5)]  # tasks, and attempts at each
RUNS, BOARDS, ENTRIES = 10_000, 300, 20


def logistic(log_odds):
    return 1 / (1 + np.exp(-log_odds))


def true_score(skill):
    """The pass rate over all tasks that could be drawn."""
    points, weights = np.polynomial.hermite_e.hermegauss(150)
    return np.average(logistic(skill + points * np.hypot(DIFFICULTY, FIT)), weights=weights)


def draw_pass_rates(random, skills, tasks):
    """A row for each skill, and a column for each task."""
    fit = random.normal(0, FIT, (len(skills), tasks))
    return logistic(np.asarray(skills)[:, None] - random.normal(0, DIFFICULTY, tasks) + fit)


def draw_unrelated_pass_rates(random, skill, tasks, runs):
    """Each row has tasks of its own."""
    return np.vstack([draw_pass_rates(random, [skill], tasks) for _ in range(runs)])


def draw_episodes(random, pass_rates, attempts):
    """Each row of `pass_rates` is an `agent`, numbered from 0."""
    passed = random.random((*pass_rates.shape, attempts)) < pass_rates[..., None]
    agent, task, _ = np.indices(passed.shape).reshape(3, -1)
    return pd.DataFrame({"agent": agent, "task": task, "reward": passed.ravel() * 1.0})


def interval_coverage(random, *, tasks, attempts, runs, skill=0.0):
    """The share of each kind of interval that holds its true value. Null intervals are left out."""
    rates = draw_unrelated_pass_rates(random, skill, tasks, runs)
    found = metrics.score_intervals(draw_episodes(random, rates, attempts), by=["agent"])
    shares = {}
    for kind, truth in {"rerun": rates.mean(axis=1), "similar": true_score(skill)}.items():
        low, high = found[f"{kind}_low"], found[f"{kind}_high"]
        shares[kind] = (low.le(truth) & high.ge(truth))[low.notna()].mean()
    return shares


def rank_coverage(random, *, skills, tasks, attempts, boards):
    """Whether each range, by board and entry, holds every place that the entry ties for."""
    skills = np.asarray(skills)
    first, last = 1 + (skills > skills[:, None]).sum(1), (skills >= skills[:, None]).sum(1)
    held = []
    for _ in range(boards):
        episodes = draw_episodes(random, draw_pass_rates(random, skills, tasks), attempts)
        found = metrics.rank_ranges(episodes).sort_values("agent")
        held.append((found.best_rank <= first) & (found.worst_rank >= last))
    return np.array(held)


def achieved_power(random, *, tasks, pilot_attempts, difference, runs):
    """The median of the attempts that pilots ask for, and how often those show the difference.

    Each run has its own tasks and pilot. The two arms then differ by `difference` on those tasks,
    and are compared by the standard errors of their rerun intervals.
    """
    rates = draw_unrelated_pass_rates(random, 0.0, tasks, runs)
    rates = rates[rates.mean(axis=1) + difference < 0.99]  # leaves room for a better arm
    pilots = draw_episodes(random, rates, pilot_attempts)
    needed = metrics.attempts_needed(pilots, difference, by=["agent"])["attempts"].to_numpy()
    better_rates, shown = raised(rates, difference), 0
    for attempts in np.unique(needed):
        a, b = (
            metrics.score_intervals(
                draw_episodes(random, arm[needed == attempts], attempts), by=["agent"]
            )
            for arm in (rates, better_rates)
        )
        margin = np.hypot(a.rerun_high - a.rerun_low, b.rerun_high - b.rerun_low) / 2
        shown += (b["mean"] - a["mean"] > margin).sum()
    return np.median(needed), shown / len(rates)


def raised(rates, difference):
    """The pass rates, with each row's skill raised until its mean is higher by `difference`."""
    log_odds, target = np.log(rates / (1 - rates)), rates.mean(axis=1) + difference
    for _ in range(8):  # Newton's method
        rates = logistic(log_odds)
        log_odds += ((target - rates.mean(axis=1)) / (rates * (1 - rates)).mean(axis=1))[:, None]
    return logistic(log_odds)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def percent(share):
    return "null" if pd.isna(share) else f"{share:.1%}"


def print_coverage(random):
    print_row("Tasks x attempts", "Rerun", "Similar", "Rerun, at 5%", "Similar, at 5%")
    for tasks, attempts in SIZES:
        shares = [
            share
            for skill in (0.0, SKILL_FOR_5_PERCENT)
            for share in interval_coverage(
                random, tasks=tasks, attempts=attempts, runs=RUNS, skill=skill
            ).values()
        ]
        print_row(f"{tasks} x {attempts}", *map(percent, shares))

    print()
    print_row("Tasks x attempts", "All tied", "Four tiers", "None tied", "All tied, jointly")
    fields = np.zeros(ENTRIES), np.arange(ENTRIES) % 4 - 1.5, np.linspace(-3, 1, ENTRIES)
    for tasks, attempts in SIZES:
        held = [
            rank_coverage(random, skills=skills, tasks=tasks, attempts=attempts, boards=BOARDS)
            for skills in fields
        ]
        shares = [*(each.mean() for each in held), held[0].all(axis=1).mean()]
        print_row(f"{tasks} x {attempts}", *map(percent, shares))


def print_power(random):
    print_row("Pilot", "Difference", "Attempts, median", "Power")
    for tasks, pilot_attempts, difference in [
        (88, 5, 0.03),
        (88, 5, 0.05),
        (88, 2, 0.05),
        (88, 1, 0.05),
        (20, 5, 0.1),
        (10, 2, 0.1),
    ]:
        attempts, power = achieved_power(
            random, tasks=tasks, pilot_attempts=pilot_attempts, difference=difference, runs=2000
        )
        print_row(f"{tasks} x {pilot_attempts}", difference, f"{attempts:g}", percent(power))


if __name__ == "__main__":
    for print_table in (print_coverage, print_power):
        print_table(np.random.default_rng(0))
        print()
