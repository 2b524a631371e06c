"""How often a comparison errs, and whether its advice holds:  python -m benchmarks.verdict

Suites are simulated, so the truth is known. Tasks differ in difficulty, and B's `gain` in skill is
the same on all of them.
"""

import numpy as np

from benchmarks.coverage import logistic
from scoreledger.projections.difference import Finding, Pair
from scoreledger.projections.scales import by_scale

# Tasks, and attempts at each.
SIZES = [(1, 5), (1, 30), (4, 2), (4, 5), (10, 1), (10, 3), (88, 1)]
KINDS = ("pass/fail", "continuous", "skewed", "mixed")
RUNS, PILOTS = 10_000, 1000
GAIN = 0.5


def finding_of(a, b):
    """`a` and `b` have a row of rewards for each task. None is a missing one."""
    known = ([[float(x) for x in row if x is not None] for row in side] for side in (a, b))
    pairs = [Pair(f"t{n}", *both) for n, both in enumerate(zip(*known, strict=False)) if all(both)]
    scales = by_scale((n, x, "judged") for n, (_, a, b) in enumerate(pairs) for x in a + b)
    return Finding([[pairs[n] for n in scale] for scale in scales]) if pairs else None


def draw(random, kind, levels, attempts, gain):
    """One side's rewards. In a mixed suite, every fourth task is scored in the hundreds."""
    shape, skill = (len(levels), attempts), levels[:, None] + gain
    passes = 1.0 * (random.random(shape) < logistic(skill))
    scores = 50 + skill + random.normal(0, 1.5, shape)
    if kind == "skewed":  # a good score, or a crash
        return passes * scores
    if kind == "mixed":
        return np.where(np.arange(len(levels))[:, None] % 4 == 0, 10 * scores, passes)
    return passes if kind == "pass/fail" else scores


def run(random, kind, levels, attempts, gain):
    return finding_of(*(draw(random, kind, levels, attempts, g).tolist() for g in (0, gain)))


def called_different(random, kind, *, tasks, attempts, runs):
    """The share of runs in which equal arms are called different."""
    found = (run(random, kind, random.normal(0, 1, tasks), attempts, 0) for _ in range(runs))
    return np.mean([one.direction != 0 for one in found])


def advice_holds(random, kind, *, tasks, attempts, pilots):
    """Among pilots that cannot tell, the share whose advised run shows a real difference of the
    size that the advice names."""
    shown = []
    while len(shown) < pilots:
        levels = random.normal(0, 1, tasks)
        pilot = run(random, kind, levels, attempts, GAIN)
        if not (advice := pilot.advice):
            continue
        if pilot.estimate.unit == "task":
            levels, again = random.normal(0, 1, tasks + advice.units), attempts
        else:
            again = attempts + advice.units
        gain = _gain_for(random, kind, levels, attempts, pilot, advice.difference)
        if gain is not None:
            shown.append(run(random, kind, levels, again, gain).direction > 0)
    return np.mean(shown)


def _gain_for(random, kind, levels, attempts, pilot, difference):
    """The skill that makes B better by `difference`, in the pilot's terms. Returns None if none
    does."""
    many, seed = np.resize(levels, len(levels) * (2000 // len(levels) + 1)), random.integers(2**32)
    by_wins = pilot.is_mixed and pilot.estimate.unit == "task"

    def side(gain, stream):
        own = np.random.default_rng([seed, stream])
        return draw(own, kind, many, attempts if by_wins else 1, gain).mean(axis=1)

    # A lead is measured between separate draws, and a mean needs no such noise.
    base = side(0, pilot.is_mixed)

    def effect(gain):
        change = side(gain, 0) - base
        return np.mean(np.sign(change) if pilot.is_mixed else change)

    low, high = 0.0, 10.0
    if effect(high) < difference:
        return None
    for _ in range(9):
        middle = (low + high) / 2
        low, high = (middle, high) if effect(middle) < difference else (low, middle)
    return (low + high) / 2


def main():
    random = np.random.default_rng(0)
    print("Percent called different / shown after the advice, for", *KINDS)
    for tasks, attempts in SIZES:
        size, cells = {"tasks": tasks, "attempts": attempts}, []
        for kind in KINDS[: None if tasks > 1 else -1]:
            wrong = called_different(random, kind, runs=RUNS, **size)
            held = advice_holds(random, kind, pilots=PILOTS, **size)
            cells.append(f"{100 * wrong:.1f} / {100 * held:.0f}")
        print(f"| {tasks} x {attempts} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
