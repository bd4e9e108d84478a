"""What can happen to a payment after its decision. The ledger stores these codes, so they never change."""

NO_EVENT, AUTHORIZED, REFUSED, REFUNDED, REVERSED, CHALLENGE_PASSED, CHALLENGE_FAILED = range(7)
EVENT_CODES = {
    "authorized": AUTHORIZED,
    "refused": REFUSED,
    "refunded": REFUNDED,
    "reversed": REVERSED,
    "challenge_passed": CHALLENGE_PASSED,
    "challenge_failed": CHALLENGE_FAILED,
}
