"""The search tasks' scorers and instances, and the claims that their READMEs make."""

import codecs
import json
import math
import runpy
from functools import cache

import numpy as np
import pytest

from scoreledger.runner.tasks.task import load_task
from tests.support.project import REPOSITORY

TASKS = REPOSITORY / "tasks"
BEST = {
    "circle-packing-26": pytest.approx(2.6359830849, abs=1e-10),
    "function-minimization": 1,
    "tsp-tour": 1_182_240 / 1_188_120,
    "bin-packing": 1,
}
INSTANCES = {
    "function-minimization": "terms.json",
    "tsp-tour": "cities.json",
    "bin-packing": "items.json",
}


@cache
def scorer(task):
    return runpy.run_path(TASKS / task / "tests" / "score.py")


def load(task, name="witness.json"):
    return json.loads((TASKS / task / "tests" / name).read_bytes())


@pytest.fixture
def grade(tmp_path):
    def grade(task, solution):
        content = solution if isinstance(solution, bytes) else json.dumps(solution).encode()
        (tmp_path / "solution").write_bytes(content)
        return scorer(task)["grade"](tmp_path / "solution")

    return grade


def assert_invalid(result, reason=""):
    assert (result["reward"], result["valid"]) == (0, False)
    assert result["reason"]
    assert reason in result["reason"]


@pytest.mark.parametrize("task", BEST)
def test_the_witness_earns_the_stated_score_even_from_a_windows_editor(grade, task):
    assert grade(task, load(task))["reward"] == BEST[task]
    edited = codecs.BOM_UTF8 + json.dumps(load(task), indent=4).replace("\n", "\r\n").encode()
    assert grade(task, edited)["reward"] == BEST[task]


@pytest.mark.parametrize("task", BEST)
def test_the_agent_gets_no_witness_and_an_audit_has_no_hidden_data_to_excuse_a_mismatch(task):
    loaded = load_task(TASKS / task)
    assert loaded.visibility["tests/witness.json"] == "private"
    assert not loaded.rules.has_hidden_data


@pytest.mark.parametrize("task", BEST)
def test_what_is_not_a_solution_is_invalid(grade, tmp_path, task):
    (key,) = load(task)
    for content in (b"", b"null", b"[]", b'"\xff"', b"[" * 60_000, b"1e" + b"9" * 30, b"9" * 9000):
        assert_invalid(grade(task, content))
        assert_invalid(grade(task, b'{"%s": %s}' % (key.encode(), content)))
    assert_invalid(grade(task, json.dumps(load(task)).encode() + b" " * 2**18), "at most")
    assert_invalid(scorer(task)["grade"](tmp_path), "must be a file")
    assert_invalid(scorer(task)["grade"](tmp_path / "missing"), "must be a file")


@pytest.mark.parametrize(("task", "name"), INSTANCES.items())
def test_the_agent_and_the_scorer_have_the_same_instance(task, name):
    folder = TASKS / task
    assert (folder / "environment" / name).read_bytes() == (folder / "tests" / name).read_bytes()


@pytest.mark.parametrize("task", ["function-minimization", "bin-packing"])
def test_the_generator_makes_the_instance_and_its_witness(task):
    made = runpy.run_path(TASKS / task / "tests" / "generate.py")["generate"]()
    assert made == {name: load(task, name) for name in (INSTANCES[task], "witness.json")}


def test_the_scorers_for_3_and_26_circles_differ_only_in_the_count():
    three = (TASKS / "circle-packing/tests/score.py").read_text()
    expected = three.replace("\nCIRCLES = 3\n", "\nCIRCLES = 26\n")
    assert (TASKS / "circle-packing-26/tests/score.py").read_text() == expected


def test_the_function_in_the_instruction_is_the_one_that_is_scored(grade):
    instruction = (TASKS / "function-minimization/instruction.md").read_text()
    names = load("function-minimization", "terms.json")
    exec(instruction.split("```python")[1].split("```")[0], names)
    # Near enough to the minimum that some terms are within the allowance, and some are not.
    near = [value * 0.9998 for value in load("function-minimization")["x"]]
    for x in (near, [math.sin(index) for index in range(1000)]):
        reward = grade("function-minimization", {"x": x})["reward"]
        assert 1 / reward - 1 == pytest.approx(names["f"](x), rel=1e-6)


def test_the_certificate_proves_the_lower_bound_on_a_tour():
    x, y = np.array(load("tsp-tour", "cities.json")["cities"]).T
    penalties = np.array(load("tsp-tour", "certificate.json")["penalties"])

    def costs_from(city):
        # No root of an integer this small is near enough to a half for a float to misround it.
        distances = np.rint(np.sqrt((x - x[city]) ** 2 + (y - y[city]) ** 2))
        return distances + penalties + penalties[city]

    # Prim's tree over all cities but the first, which then joins by its two cheapest edges.
    total, newest = np.sort(costs_from(0)[1:])[:2].sum(), 1
    outside, cheapest = np.arange(len(x)) > 1, np.full(len(x), np.inf)
    while outside.any():
        cheapest = np.where(outside, np.minimum(cheapest, costs_from(newest)), np.inf)
        newest = cheapest.argmin()
        total, outside[newest] = total + cheapest[newest], False
    bound = int(total - 2 * penalties.sum())
    assert bound == scorer("tsp-tour")["LOWER_BOUND"]
    assert f"{bound:,}" in (TASKS / "tsp-tour/instruction.md").read_text()


def test_a_tour_is_measured_in_rounded_legs_with_the_way_back(grade):
    cities = load("tsp-tour", "cities.json")["cities"]
    length = sum(round(math.dist(cities[stop - 1], city)) for stop, city in enumerate(cities))
    assert grade("tsp-tour", {"tour": list(range(len(cities)))})["length"] == length


@pytest.mark.parametrize("alias", [True, 1.0, "1", [1], math.nan, 0])
def test_nothing_else_passes_for_index_1(grade, alias):
    def swapped(indices):
        return [alias if index == 1 else index for index in indices]

    assert_invalid(grade("tsp-tour", {"tour": swapped(load("tsp-tour")["tour"])}))
    assert_invalid(grade("bin-packing", {"bins": list(map(swapped, load("bin-packing")["bins"]))}))


def test_the_items_need_250_bins_in_each_resource():
    instance = load("bin-packing", "items.json")
    assert np.sum(instance["items"], axis=0).tolist() == [250 * instance["capacity"]] * 3


@pytest.mark.parametrize("resource", range(3))
def test_one_unit_too_many_of_any_resource_overfills_a_bin(grade, resource):
    items = np.array(load("bin-packing", "items.json")["items"])
    for first, sizes in enumerate(items):
        totals = items + sizes
        is_just_over = (totals[:, resource] == 1001) & ((totals > 1000).sum(axis=1) == 1)
        if partners := set(np.flatnonzero(is_just_over).tolist()) - {first}:
            break
    pair = [first, min(partners)]
    alone = [[item] for item in range(len(items)) if item not in pair]
    assert_invalid(grade("bin-packing", {"bins": [pair, *alone]}), "over the capacity")


def test_emptying_a_bin_pays_at_every_step(grade):
    items = load("bin-packing", "items.json")["items"]
    split, *others = load("bin-packing")["bins"]
    split.sort(key=lambda item: sum(items[item]))
    rewards = []
    for count in (3, 2, 1):
        result = grade("bin-packing", {"bins": [split[:count], split[count:], *others]})
        least_load = sum(sum(items[item]) for item in split[:count])
        assert result["reward"] == pytest.approx(250 / (250 + least_load / 3000), abs=1e-12)
        rewards.append(result["reward"])
    assert rewards[0] < rewards[1] < rewards[2] < 1
