import pytest

from scoreledger.cli.render.progress_bars import BestScores


@pytest.mark.parametrize(
    ("rises", "drawn"),
    [
        ([], ""),
        ([(0, 5)], "▁▁▁▁▁▁▁▁▁▁▁▁"),
        ([(3, -7), (6, -4), (12, 0)], "  ▁▁▁▄▄▄▄▄▄█"),
        ([(0, -1e308), (7, 1e308)], "▁▁▁▁▁▁██████"),
    ],
)
def test_a_sparkline_runs_from_the_first_score_to_the_best(rises, drawn):
    bests = BestScores()
    for t, best in rises:
        bests.rise(t, best)
    assert bests.sparkline(12, is_ascii=False) == drawn
    assert bests.sparkline(12, is_ascii=True).isascii()
