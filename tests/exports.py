"""Made-up payments, and the same payments shaped like the exports of gateways and public data sets."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from fraudgate.inputs.card_numbers import passes_luhn

ROWS = 600
START = datetime(2025, 1, 1, tzinfo=UTC)
at, amount, fraud, row = pl.col("at"), pl.col("amount"), pl.col("fraud"), pl.int_range(pl.len())


def card_number(card):
    start = f"{411111 + card % 5}{card * 7919 + 100_000_000}"
    return next(start + digit for digit in "0123456789" if passes_luhn(start + digit))


def facts():
    """Forty days of payments. Each of 60 users has two cards, and a few devices and addresses are shared."""
    random = np.random.default_rng(0)
    card = random.integers(120, size=ROWS)
    seconds = np.sort(random.integers(40 * 86_400, size=ROWS))
    return pl.DataFrame(
        {
            "at": START + pl.Series(seconds * 1000).cast(pl.Duration("ms")),
            "amount": random.lognormal(3, 1, ROWS).round(2),
            "fraud": (random.random(ROWS) < 0.1).astype(int),
            "card": card,
            "user": card // 2,
            "pan": [card_number(each) for each in card.tolist()],
            "device": np.where(random.random(ROWS) < 0.1, 99, card // 2),
            "shop": random.integers(25, size=ROWS),
            "luck": random.random(ROWS),
        }
    )


def named(template, column):
    return pl.format(template, pl.col(column) if isinstance(column, str) else column)


def one_of(*cells):
    return (pl.col("luck") ** 3 * len(cells)).cast(pl.Int64).replace_strict(dict(enumerate(cells)))


def if_fraud(cell):
    return pl.when(fraud == 1).then(cell)


masked = pl.col("pan").str.head(6) + "******" + pl.col("pan").str.tail(4)
last4 = pl.col("pan").str.tail(4)
email = pl.format("u{}@mail{}.example", "user", pl.col("user") % 3)
ip = named("10.0.{}.7", (pl.col("user") + row % 2) % 70)
signed_up = pl.lit(START) - pl.duration(days=pl.col("user") * 9 + 1, seconds=pl.col("user") * 77)
cents = (amount * 100).round().cast(pl.Int64)
fee = (amount * 0.03).round(2)


def plain(**changes):
    """A column that is changed to None is left out."""
    columns = {
        "transaction_id": named("t{}", row),
        "time": at.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "amount": amount,
        "channel": one_of("web", "app", "shop"),
        "is_fraud": fraud,
    }
    return shaped({name: cells for name, cells in (columns | changes).items() if cells is not None})


def shaped(columns):
    return facts().select(cells.alias(name) for name, cells in columns.items())


ADYEN = {
    "Company Account": pl.lit("Acme"),
    "Merchant Account": one_of("AcmeEU", "AcmeUS"),
    "Psp Reference": row * 37 + 8815000000000000,
    "Merchant Reference": named("order-{}", row),
    "Payment Method": one_of("visa", "mc", "amex"),
    "Booking Date": at.dt.strftime("%Y-%m-%d %H:%M:%S"),
    "TimeZone": pl.lit("CET"),
    "Settlement Currency": pl.lit("EUR"),
    "Payable (SC)": amount - fee,
    "Main Currency": one_of("EUR", "GBP", "JPY"),
    "Main Amount": amount,
    "Record Type": one_of("Settled", "Refused", "Refunded"),
    "Commission (SC)": fee,
    "Shopper Reference": named("s{}", "user"),
    "Shopper IP": ip,
    "Shopper Country": one_of("NL", "DE", "FR"),
    "Issuer Country": pl.when(row % 9 == 0).then(pl.lit("US")).otherwise(one_of("NL", "DE", "FR")),
    "Shopper PAN": masked,
    "Chargeback": fraud.replace_strict({0: "No", 1: "Yes"}),
}
BRAINTREE = {
    "Transaction ID": named("k{}x", row),
    "Transaction Type": pl.lit("sale"),
    "Transaction Status": one_of("settled", "processor_declined", "voided"),
    "Settlement Date": (at + pl.duration(days=1)).dt.strftime("%m/%d/%Y"),
    "Created Datetime": at.dt.strftime("%m/%d/%Y %H:%M:%S"),
    "Created Timezone": pl.lit("UTC"),
    "Currency ISO Code": pl.lit("USD"),
    "Amount Submitted For Settlement": amount,
    "Amount Authorized": amount,
    "Service Fee": fee,
    "Card Type": one_of("Visa", "MasterCard"),
    "Cardholder Name": named("Ann Lee{}", "user"),
    "First Six of Credit Card": pl.col("pan").str.head(6),
    "Last Four of Credit Card": last4,
    "Credit Card Number": masked,
    "Expiration Date": named("0{}/2029", pl.col("card") % 9 + 1),
    "Customer ID": pl.col("user") + 5000,
    "Customer Email": email,
    "Processor Response Code": one_of(1000, 2001, 2038),
    "Fraud": fraud == 1,
}
SQUARE = {
    "Date": at.dt.strftime("%m/%d/%y"),
    "Time": at.dt.strftime("%H:%M:%S"),
    "Time Zone": pl.lit("Eastern Time (US & Canada)"),
    "Gross Sales": named("${}", (amount * 0.9).round(2)),
    "Tip": named("${}", (amount * 0.1).round(2)),
    "Total Collected": named("${}", amount),
    "Card": named("${}", amount),
    "Fees": named("-${}", fee),
    "Net Total": named("${}", (amount - fee).round(2)),
    "Transaction ID": named("sq{}", row),
    "Payment ID": named("pay{}", row),
    "Card Brand": one_of("Visa", "Discover"),
    "PAN Suffix": last4,
    "Card Entry Methods": one_of("Tapped", "Keyed"),
    "Customer ID": named("C{}", "user"),
    "Customer Name": named("Ann Lee{}", "user"),
    "Disputed": if_fraud(pl.lit("Yes")),
}
IEEE_CIS = {
    "TransactionID": row + 2_987_000,
    "isFraud": fraud,
    "TransactionDT": (at - START).dt.total_seconds() + 86_400,
    "TransactionAmt": amount,
    "ProductCD": one_of("W", "H", "C"),
    "card1": pl.col("card") * 31 + 1000,
    "card4": one_of("visa", "mastercard"),
    "P_emaildomain": one_of("gmail.com", "yahoo.com"),
    "C1": row % 7,
    "M1": one_of("T", "F"),
    "id_01": row % 11 - 10,
    "DeviceType": one_of("mobile", "desktop"),
}
PAYSIM = {
    "step": (at - START).dt.total_hours(),
    "type": one_of("PAYMENT", "TRANSFER", "CASH_OUT"),
    "amount": amount,
    "nameOrig": named("C{}", row + 1000),
    "oldbalanceOrg": (pl.col("luck") * 900).round(2),
    "newbalanceOrig": (pl.col("luck") * 900 - amount).round(2),
    "nameDest": named("M{}", "shop"),
    "isFlaggedFraud": fraud * (amount > 90),
    "isFraud": fraud,
}
NESTED = {
    "id": named("ch_{}", row),
    "created": at.dt.epoch("ms"),
    "amount": pl.struct(value=cents, currency=one_of("eur", "usd", "jpy")),
    "customer": pl.struct(id=named("cus_{}", "user"), created=signed_up.dt.epoch("ms"), email=email),
    "payment_method": pl.struct(card=pl.struct(fingerprint=named("Xt5E{}q", "card"), last4=last4)),
    "session": pl.struct(ip=ip, device_id=named("d{}", "device")),
    "items": pl.concat_list(row % 3, row % 5),
    "fraud": fraud == 1,
}
