"""Every history feature, by name, with the sentence that gives it as a reason.

To add one, put it in this table and set it by that name in `kernel`. Its place here does not matter, since a bundle
takes the features that it was trained on by name. Never change what a name means.
"""

ENTITY_FEATURES = {
    "count_10m": "this {entity} has {value:,.0f} other payment(s) in the last 10 minutes",
    "count_1h": "this {entity} has {value:,.0f} other payment(s) in the last hour",
    "count_6h": "this {entity} has {value:,.0f} other payment(s) in the last 6 hours",
    "count_24h": "this {entity} has {value:,.0f} other payment(s) in the last 24 hours",
    "count_7d": "this {entity} has {value:,.0f} other payment(s) in the last 7 days",
    "count_30d": "this {entity} has {value:,.0f} other payment(s) in the last 30 days",
    "count_ever": "this {entity} has {value:,.0f} earlier payment(s) on record, counting up to 10",
    "idle_seconds": "this {entity}'s last payment was {span} ago",
    "frauds_30d": "this {entity} has {value:,.0f} reported fraud(s) in the last 30 days",
    "fraud_rate_24h": "{value:.0%} of this {entity}'s payments with outcomes from the last day were fraud",
    "fraud_rate_7d": "{value:.0%} of this {entity}'s payments with outcomes from the last 7 days were fraud",
    "fraud_rate_30d": "{value:.0%} of this {entity}'s payments with outcomes from the last 30 days were fraud",
    "fraud_run": "this {entity} has {value:,.0f} reported fraud(s) in a row",
    "fraud_run_seconds": "this {entity}'s run of reported frauds began {span} ago",
    "last_fraud_seconds": "this {entity}'s last reported fraud was {span} ago",
}
AMOUNT_FEATURES = {  # For a schema with an amount.
    "amount_1h": "this {entity}'s other payments in the last hour add up to {value:,.2f}",
    "amount_24h": "this {entity}'s other payments in the last 24 hours add up to {value:,.2f}",
    "mean_6h": "this {entity}'s other payments in the last 6 hours average {value:,.2f}",
    "mean_24h": "this {entity}'s other payments in the last 24 hours average {value:,.2f}",
    "mean_2d": "this {entity}'s other payments in the last 2 days average {value:,.2f}",
    "mean_30d": "this {entity}'s payments in the last 30 days average {value:,.2f}",
    "largest_24h": "this {entity}'s largest payment in the last 24 hours was {value:,.2f}",
    "amount_ratio": "amount is {value:,.1f} times this {entity}'s 30-day average",
    "amount_z": "amount is {value:+,.1f} standard deviations from this {entity}'s 30-day average",
    "habit_ratio": "amount is {value:,.1f} times this {entity}'s average of 14 to 30 days ago",
    "mean_ratio_24h": "this {entity}'s average over 24 hours is {value:,.1f} times its 30-day average",
    "mean_ratio_7d": "this {entity}'s average over 7 days is {value:,.1f} times its 30-day average",
    "peak_ratio_2d": "this {entity}'s largest payment in 2 days was {value:,.1f} times its 30-day average",
    "peak_ratio_7d": "this {entity}'s largest payment in 7 days was {value:,.1f} times its 30-day average",
    "last_fraud_amount": "this {entity}'s last reported fraud was for {value:,.2f}",
}
EVENT_FEATURES = {  # A model takes these if its schema has an outcome.
    "refused_10m": "the issuer refused {value:,.0f} of this {entity}'s payments in the last 10 minutes",
    "refused_1h": "the issuer refused {value:,.0f} of this {entity}'s payments in the last hour",
    "refused_24h": "the issuer refused {value:,.0f} of this {entity}'s payments in the last 24 hours",
    "refused_7d": "the issuer refused {value:,.0f} of this {entity}'s payments in the last 7 days",
    "refused_share_24h": "the issuer refused {value:.0%} of this {entity}'s payments in the last 24 hours",
    "refused_run": "this {entity} has had {value:,.0f} payment(s) refused since its last authorization",
    "challenge_failed_1h": "{value:,.0f} of this {entity}'s payments in the last hour failed a challenge",
    "challenge_failed_24h": "{value:,.0f} of this {entity}'s payments in the last 24 hours failed a challenge",
    "refunded_share": "{value:.0%} of this {entity}'s payments of 14 to 30 days ago were refunded",
}
RULE_FEATURES = {  # No model takes these. A training file cannot show what they were at the time of each payment.
    "refunded_24h": "{value:,.0f} of this {entity}'s payments in the last 24 hours were refunded",
    "refunded_30d": "{value:,.0f} of this {entity}'s payments in the last 30 days were refunded",
    "reported_frauds": "this {entity} has {value:,.0f} recently reported fraud(s)",
}
OWN_FEATURES = ENTITY_FEATURES | AMOUNT_FEATURES | EVENT_FEATURES | RULE_FEATURES
COUNTERPART_FEATURES = {  # Named <entity>_distinct_<other>_<window>.
    "1h": "this {entity} has seen {value:,.0f} different {other}(s) in the last hour",
    "24h": "this {entity} has seen {value:,.0f} different {other}(s) in the last 24 hours",
}
PAIR_SENTENCES = (  # Named <entity>_new_<other>, and 0 or 1.
    "this {entity} has been seen with this {other} before",
    "this {entity} has not been seen with this {other} in 90 days",
)
