-- Twice the smaller tail of a fair binomial. Logarithms keep large counts from overflowing.
CREATE TEMP MACRO IF NOT EXISTS _metric_sign_test(wins, losses) AS
CASE WHEN abs(wins - losses) <= 1 THEN 1 ELSE 2 * list_sum(list_transform(
    range(least(wins, losses) + 1),
    lambda heads: exp(
        lgamma(wins + losses + 1) - lgamma(heads + 1) - lgamma(wins + losses - heads + 1)
        - (wins + losses) * ln(2)
    )
)) END
