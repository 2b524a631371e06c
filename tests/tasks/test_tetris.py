"""The engine, the sandbox and the kit, in one process so that QuickJS is compiled once."""

import json
import random
import runpy
import shutil
import subprocess
import sys
import tomllib
from itertools import groupby, islice, pairwise

import pytest

from tests.support.project import REPOSITORY

TASK = REPOSITORY / "tasks" / "tetrisbench"
KIT = TASK / "environment" / "kit"
REFERENCE = TASK / "solution" / "score.js"
scorer = runpy.run_path(str(TASK / "tests" / "score.py"))  # it puts the kit on the path
practise = runpy.run_path(str(KIT / "practice.py"))["main"]

from tetris import limits  # noqa: E402
from tetris.board import ROW  # noqa: E402
from tetris.errors import InstallationError, PolicyError  # noqa: E402
from tetris.game import evaluate, play  # noqa: E402
from tetris.pieces import deal, orientations  # noqa: E402
from tetris.placements import candidates  # noqa: E402
from tetris.sandbox import Sandbox  # noqa: E402

OPENING = candidates(0, "T")
SPIN = "for (let i = 0; i < {}; i++); return landingHeight".format


@pytest.fixture
def policy(tmp_path):
    def write(content):
        path = tmp_path / "score.js"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def bits(grid):
    return sum(cell << y * ROW + x for y, row in enumerate(grid) for x, cell in enumerate(row))


def rough_grids():
    """With overhangs, rows that want one or two cells, and stacks that reach the top."""
    dice = random.Random(0)
    for top in (20, 16, 14, 12, 9, 5, 3, 2, 1, 0):
        grid = [[0] * 10 for _ in range(20)]
        gap = dice.randrange(10)
        for y in range(top, 20):
            density = 0.25 if y < top + 3 and top % 2 else dice.choice([0.7, 1, 1])
            grid[y] = [int(x != gap and dice.random() < density) for x in range(10)]
        yield grid
    yield [[0] * 10] * 16 + [[1] * 9 + [0]] * 4


def plain_placements(grid, piece):
    """The rules, cell by cell."""
    for shape in orientations(piece):
        cells = [(x, y) for y, row in enumerate(shape) for x, c in enumerate(row) if c == "1"]

        def fits(left, top, cells=cells):
            return all(
                0 <= left + x < 10 and top + y < 20 and (top + y < 0 or not grid[top + y][left + x])
                for x, y in cells
            )

        reached, frontier = set(), [(0, -4)]
        while frontier:
            x, y = place = frontier.pop()
            if place not in reached and fits(x, y):
                reached.add(place)
                frontier += [(x - 1, y), (x + 1, y), (x, y + 1)]
        for left, top in sorted(reached, key=lambda place: (place[0], -place[1])):
            if top >= 0 and not fits(left, top + 1):
                after = [list(row) for row in grid]
                for x, y in cells:
                    after[top + y][left + x] = 1
                kept = [row for row in after if not all(row)]
                lines = 20 - len(kept)
                yield [[0] * 10] * lines + kept, lines, 20 - top - len(shape) / 2


def plain_metrics(grid):
    columns = list(zip(*grid, strict=True))
    heights = [20 - column.index(1) if 1 in column else 0 for column in columns]
    walled = [[1, *row, 1] for row in grid]
    depths = [
        len(list(run))
        for x in range(10)
        for is_well, run in groupby(row[x : x + 3] == [1, 0, 1] for row in walled)
        if is_well
    ]
    return {
        "heights": heights,
        "aggregateHeight": sum(heights),
        "maxHeight": max(heights),
        "holes": sum(c[20 - h :].count(0) for c, h in zip(columns, heights, strict=True)),
        "bumpiness": sum(abs(a - b) for a, b in pairwise(heights)),
        "rowTransitions": sum(a != b for row in walled for a, b in pairwise(row)),
        "columnTransitions": sum(a != b for c in columns for a, b in pairwise([*c, 1])),
        "wells": sum(d * (d + 1) // 2 for d in depths),
    }


def test_the_reference_gets_the_scores_of_two_other_engines():
    evaluation = evaluate(REFERENCE, range(1, 21))
    assert [game.score // 100 for game in evaluation.games] == [
        *(210, 198, 218, 211, 215, 206, 207, 210, 193, 203),
        *(207, 215, 220, 211, 172, 209, 212, 214, 209, 210),
    ]
    assert (evaluation.reward, sum(game.calls for game in evaluation.games)) == (20750, 228_831)


def test_pieces_are_dealt_and_turned_as_the_rules_say():
    assert "".join(islice(deal(1), 14)) == "OJLSTIZJIOSTLZ"
    assert [len(orientations(piece)) for piece in "IOTSZJL"] == [2, 1, 4, 2, 2, 4, 4]
    assert orientations("J")[1] == ("11", "10", "10")


def test_a_policy_is_shown_what_a_plain_engine_finds():
    checksum = Sandbox("""
        const seen = JSON.stringify([metrics, linesCleared, 2 * landingHeight, pieceType]);
        const sum = (numbers, base) => numbers.reduce((all, n) => (all * base + n) % 1e9, 0);
        return sum([...seen].map(c => c.charCodeAt(0)), 131) + sum(board.flat(), 3);""")

    def folded(numbers, base):
        total = 0
        for number in numbers:
            total = (total * base + number) % 10**9
        return total

    cleared = set()
    for grid in rough_grids():
        for piece in "IOTSZJL":
            found, plain = candidates(bits(grid), piece), list(plain_placements(grid, piece))
            assert found == [(piece, bits(after), *rest) for after, *rest in plain]
            cleared |= {lines for _, lines, _ in plain}
            for one, (after, lines, height) in list(zip(found, plain, strict=True))[::7]:
                inputs = [plain_metrics(after), lines, int(2 * height), piece]
                seen = json.dumps(inputs, separators=(",", ":")).encode()
                cells = [cell for row in after for cell in row]
                assert list(checksum.score([one])) == [folded(seen, 131) + folded(cells, 3)]
    assert cleared >= {0, 1, 2, 4}


def test_a_tie_goes_to_the_first_and_a_game_that_tops_out_is_kept(policy):
    board = placed = 0
    for piece in deal(1):
        if not (options := candidates(board, piece)):
            break
        board, placed = options[0].board, placed + 1
    evaluation = evaluate(policy("return 0"), [1, 2])
    assert not evaluation.fault
    assert [game.outcome for game in evaluation.games] == ["topped out"] * 2
    assert evaluation.games[0].pieces == placed


@pytest.mark.parametrize(
    "count",
    [
        "globalThis.n = (globalThis.n ?? 0) + 1; return n",
        "const self = arguments.callee; return self.n = (self.n ?? 0) + 1",
        "return Object.prototype.n = ({}.n ?? 0) + 1",
        "const n = board.length - 19; board.push([]); board[0] = null; return n",
        "const n = ++board[0][0]; board[0].length = 0; Object.freeze(board); return n",
        "const n = metrics.heights.length - 9; metrics.heights = 'gone'; return n",
        "const n = (RegExp.n ?? 0) + 1; queueMicrotask(() => RegExp.n = n); return n",
        "return ++new Int32Array(50_000)[49_999]",  # lies beyond the snapshot
        "const b = new ArrayBuffer(8, {maxByteLength: 2e5}); b.resize(2e5);"
        "return ++new Int32Array(b)[49_999]",
    ],
)
def test_nothing_reaches_a_later_call(count):
    sandbox = Sandbox(count)
    assert set(sandbox.score(OPENING[:5])) == {1}
    fuel = sandbox.fuel_used
    assert set(sandbox.score(OPENING[:5])) == {1}
    assert sandbox.fuel_used == 2 * fuel


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("", "is empty"),
        (b"return 1 // \xff", "not UTF-8"),
        ("return 1 //".ljust(limits.POLICY_BYTES + 1), "over 65,536 bytes"),
        ("\nreturn 1 +* 2", "(line 2)"),
        ("import fs from 'fs'; return 1", "no function body"),
        ("export default 1", "no function body"),
        ("function score() { return 1 }", "returned undefined"),
        ("return 1 } for (;;); {", "closes the function"),
        ("return " + "(" * 9000, "compiling the policy overflowed the stack"),
        ("return JSON.parse('['.repeat(9000))", "overflowed the stack"),
        ("try { new ArrayBuffer(2 ** 24) } catch {} return 1", "16 MiB of memory"),
        ("throw { toString() { for (;;); } }", "one call used over"),
        ("throw '\\x1b[2J' + 'x'.repeat(9000)", "threw  [2Jxxx"),
        ("return -Infinity", "returned -Infinity"),
        ("return '1'", "type string"),
        ("return 1n", "type bigint"),
        ("return true", "type boolean"),
        ("return null", "returned null"),
        ("return new Number(1)", "type object"),
    ],
    ids=range(19),
)
def test_an_invalid_policy_gets_a_zero_and_a_reason(policy, body, reason):
    result = scorer["grade"](policy(body))
    assert (result["reward"], result["valid"]) == (0, False)
    assert reason in result["reason"]
    assert len(result["reason"]) < 500


def test_one_bad_call_makes_the_whole_submission_0(policy):
    # Seed 1 opens with an O, and seed 2 does not.
    late = "if (metrics.aggregateHeight === 4 && pieceType !== 'O' && !linesCleared) return NaN;"
    evaluation = evaluate(policy(late + REFERENCE.read_text()), [1, 2], pieces=20)
    assert evaluation.games[0].score > 0
    assert (evaluation.reward, evaluation.fault[:16]) == (0, "game 2, piece 1:")


@pytest.mark.parametrize(
    "body",
    [
        "return new ArrayBuffer(14e6).byteLength / 14e6",
        "const f = n => n ? 1 + f(n - 1) : 0; return f(170) / 170",
        "return 1 // é".ljust(limits.POLICY_BYTES - 1),
        "return [" + "0.5," * 15_000 + "1].at(-1)",
    ],
    ids=["memory", "stack", "length", "table"],
)
def test_a_policy_may_come_close_to_a_limit(policy, body):
    assert not evaluate(policy(body), [1], pieces=1).fault


def test_fuel_is_the_same_on_every_machine():
    assert evaluate(REFERENCE, [1], pieces=10).games[0].fuel == 34_436_022


def test_the_fuel_of_a_call_is_its_own():
    within = Sandbox(SPIN(87_000))
    moves = [OPENING[0], OPENING[-1]]
    assert list(within.score(moves)) == [1, 1.5]
    assert 0.95 < within.fuel_used / (2 * limits.FUEL_PER_CALL) < 1
    with pytest.raises(PolicyError, match="one call used over"):
        Sandbox(f"if (landingHeight === 1) return 0; {SPIN(90_000)}").score(moves)


def test_a_game_s_fuel_ends_a_policy_that_is_within_each_call_s(monkeypatch):
    monkeypatch.setattr(limits, "FUEL_PER_GAME", 50_000_000)
    sandbox = Sandbox(SPIN(1000))
    assert play(sandbox, 1, pieces=2) == play(sandbox, 1, pieces=2), "each game has its own"
    with pytest.raises(PolicyError, match="piece 3: the game used over 50,000,000 fuel"):
        play(sandbox, 1)


def test_a_byte_order_mark_and_crlf_change_nothing(policy):
    text = "const note = `a\nb`;\n" + REFERENCE.read_text()
    clean = evaluate(policy(text), [1], pieces=5)
    assert clean.games
    assert evaluate(policy("\ufeff" + text.replace("\n", "\r\n")), [1], pieces=5) == clean


@pytest.mark.parametrize("pin", ["WASMTIME_VERSION", "QUICKJS_SHA256"])
def test_another_sandbox_is_the_task_s_fault_and_no_zero(monkeypatch, tmp_path, pin):
    monkeypatch.setattr(limits, pin, "0")
    for path in (REFERENCE, tmp_path / "missing.js"):
        with pytest.raises(InstallationError, match="pip install wasmtime=="):
            scorer["grade"](path)


def test_the_pins_and_limits_agree_wherever_they_are_stated():
    pins = [f"wasmtime=={limits.WASMTIME_VERSION}", f"quickjs-rs=={limits.QUICKJS_RS_VERSION}"]
    rules = tomllib.loads((TASK / "task.toml").read_text())["metadata"]["scoreledger"]
    assert rules["packages"] == pins
    assert " ".join(pins) in (TASK / "environment" / "Dockerfile").read_text()
    for fuel in (limits.FUEL_PER_CALL, limits.FUEL_PER_GAME):
        assert f"| {fuel:,}" in (TASK / "instruction.md").read_text()


def test_the_graded_seeds_are_documented_and_kept_from_the_agent():
    public = tomllib.loads((TASK / "tests" / "seeds" / "public.toml").read_text())
    seeds = scorer["seeds_of"](**public)
    assert (len(set(seeds)), seeds[0]) == (20, 3539418528)
    assert public["release"] in (REPOSITORY / "docs" / "topics" / "tasks.toml").read_text()
    for path in filter(lambda p: p.is_file(), [TASK / "instruction.md", *KIT.parent.rglob("*")]):
        for secret in (public["release"], *map(str, seeds)):
            assert secret.encode() not in path.read_bytes()


def test_the_kit_reports_each_seed(policy, capsys):
    assert practise([str(REFERENCE), "--seeds", "7,1-2", "--pieces", "20", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(game["seed"], game["pieces"]) for game in result["games"]] == [
        (7, 20),
        (1, 20),
        (2, 20),
    ]
    assert practise([str(REFERENCE), "--seeds", "7,1-2", "--pieces", "20"]) == 0
    _, first, _, _, mean = capsys.readouterr().out.splitlines()
    assert first.split()[:2] == ["7", str(result["games"][0]["score"])]
    assert mean == f"mean score: {result['reward']:.1f}"
    assert practise([str(policy("return x"))]) == 1
    assert "x is not defined" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        *([REFERENCE, "--seeds", seeds] for seeds in ("", "a", "5-1", "4294967296", "0-99999")),
        *([REFERENCE, "--pieces", pieces] for pieces in ("0", "501", "many")),
        [TASK],
        [TASK / "missing.js"],
    ],
)
def test_the_kit_refuses_bad_arguments(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        practise(list(map(str, arguments)))
    assert "error: " in capsys.readouterr().err


def test_the_kit_alone_says_what_to_install(tmp_path):
    shutil.copytree(KIT, tmp_path / "kit")
    command = [sys.executable, "-S", tmp_path / "kit" / "practice.py", REFERENCE]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    [line] = finished.stderr.splitlines()
    assert (finished.returncode, "pip install wasmtime==" in line) == (2, True)
