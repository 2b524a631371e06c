import math

from tests.support.logs import excerpt_with_receipts


def test_a_receipt_covers_the_listed_heads_and_not_what_landed_while_they_were_signed():
    (verifier := excerpt_with_receipts(1)).finish()
    [receipt], size_covering = verifier.receipts.receipts, verifier.receipts.size_covering
    assert size_covering("episode.e", 0) == receipt.size == 6
    assert size_covering("episode.e", 1) == math.inf
