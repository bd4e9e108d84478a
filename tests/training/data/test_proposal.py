import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import exports
from exports import amount, at, cents, email, fraud, if_fraud, ip, masked, named, one_of, plain, row, shaped, signed_up
from fraudgate.errors import DataError
from fraudgate.inputs.schema import SchemaFile
from fraudgate_training.data import dataset
from fraudgate_training.data.proposal import propose, survey

FACTS = exports.facts()
SECONDS = FACTS["at"].dt.epoch("s").to_numpy()


class Proposal:
    def __init__(self, frame, name="data.csv"):
        self.path = Path(name)
        (frame.write_csv if name.endswith(".csv") else frame.write_ndjson)(name)
        self.text = propose(self.path)
        self.keys = {"ignore": [], "entities": {}, "derived": {}} | tomllib.loads(self.text)
        self.questions = re.findall(r'(?m)^(\w+) = [^#\n]*"\?"', self.text)

    def __getitem__(self, key):
        return self.keys.get(key)

    def load(self, *answers):
        text = self.text
        for answer in answers:
            text = text.replace('"?"', answer, 1)
        Path("schema.toml").write_text(text, encoding="utf-8")
        return dataset.load(self.path, SchemaFile.read(Path("schema.toml")))


def numbers(rows, name):
    return rows.payments.numbers[:, rows.schema.numeric.index(name)]


def spelt(time_format):
    return at.dt.strftime(time_format)


@pytest.mark.parametrize(
    ("columns", "hours_behind"),
    [
        ({"created": at.dt.epoch("s")}, 0),
        ({"created": at.dt.epoch("ms")}, 0),
        ({"when": spelt("%d/%m/%Y %H:%M:%S")}, 0),
        ({"when": spelt("%-m/%-d/%y %-I:%M:%S %p")}, 0),
        ({"Datum": spelt("%d.%m.%Y, %H:%M:%S")}, 0),
        ({"x": spelt("%a, %d %b %Y %H:%M:%S +0100")}, -1),
        ({"x": spelt("%d%b%Y:%H:%M:%S")}, 0),
        ({"TXNDATE": spelt("%Y%m%d%H%M%S")}, 0),
        ({"date": spelt("%Y%m%d"), "time": spelt("%H:%M:%S")}, 0),
        ({"date": spelt("%Y%m%d"), "time": spelt("%H%M%S")}, 0),
        ({"Year": at.dt.year(), "Month": at.dt.month(), "Day": at.dt.day(), "Time": spelt("%T")}, 0),
        ({part: getattr(at.dt, part)() for part in ("year", "month", "day", "hour", "minute", "second")}, 0),
        ({"Date": spelt("%m/%d/%Y"), "Time": spelt("%T"), "TimeZone": pl.lit("PST")}, 8),
        ({"Year": at.dt.year(), "Month": spelt("%b"), "Day": at.dt.day(), "Time": spelt("%T")}, 0),
        ({"Date (EST)": spelt("%F %T")}, 5),
        ({"dob": signed_up.dt.date(), "signup_time": signed_up, "purchase_time": spelt("%F %T")}, 0),
        ({"a": signed_up, "b": spelt("%F %T"), "dispute_date": at + pl.duration(days=9)}, 0),
    ],
)
def test_the_payments_time_is_found_and_read_with_no_question(columns, hours_behind):
    rows = Proposal(plain(**{"time": None} | columns)).load()
    np.testing.assert_array_equal(rows.payments.times, SECONDS + 3600 * hours_behind)


def test_day_and_month_are_a_question_until_one_cell_settles_them(monkeypatch):
    monkeypatch.setattr(survey, "_MOST_CELLS", 500)
    early = pl.format("0{}/0{}/2025 10:00", row % 9 + 1, row % 2 + 1)
    unsettled = Proposal(plain(time=early))
    assert unsettled.questions == ["time_format"]
    with pytest.raises(DataError, match="Which number is the day"):
        unsettled.load()
    one_late = pl.when(row == 301).then(pl.lit("13/01/2025 10:00")).otherwise(early)
    assert Proposal(plain(time=one_late))["time_format"] == "%d/%m/%Y %H:%M"
    assert Proposal(plain(time=early, signup=signed_up.dt.strftime("%m/%d/%Y")))["time_format"] == "%m/%d/%Y %H:%M"


@pytest.mark.parametrize(
    ("name", "cells", "question"),
    [
        ("time", spelt("le %d du mois %m, %Hh%M"), "time_format"),
        ("time", pl.when(row % 2 == 0).then(spelt("%d/%m/%Y")).otherwise(spelt("%m/%d/%Y")), "time_format"),
        ("time", at.dt.epoch("us"), "time_format"),
        ("date", at.dt.epoch("s") / 86_400 + 25_569, "time_format"),
        ("amount", named("about {} or so", "amount"), "amount"),
    ],
)
def test_a_time_or_an_amount_that_cannot_be_read_is_a_question_and_is_not_ignored(name, cells, question):
    proposal = Proposal(plain(**({"time": None} if name == "date" else {}), **{name: cells}))
    assert (proposal.questions, proposal["ignore"]) == ([question], [])


def test_an_ambiguous_zone_is_a_question():
    proposal = Proposal(plain(time=spelt("%d/%m/%Y %T CST")))
    assert proposal.questions == ["timezone"]
    np.testing.assert_array_equal(proposal.load('"Asia/Shanghai"').payments.times, SECONDS - 8 * 3600)


def test_a_file_whose_only_dates_are_not_the_payments_asks():
    proposal = Proposal(plain(time=None, signup_date=signed_up.dt.date()))
    assert proposal.questions == ["time"]
    assert proposal.load("[]").payments.times is None


def test_unreported_approvals_wait_for_chargebacks():
    schema = Proposal(plain()).load().schema
    assert (schema.label_delay_seconds, schema.label_maturity_seconds) == (30 * 86_400, 120 * 86_400)


def test_a_delay_stays_while_some_frauds_have_no_report_time():
    reported = at + pl.duration(days=20)
    dated = Proposal(plain(chargeback_date=if_fraud(reported)))
    partly = Proposal(plain(chargeback_date=if_fraud(pl.when(row % 2 == 0).then(reported))))
    assert (dated["label_time"], dated["label_delay"]) == ("chargeback_date", None)
    assert (partly["label_time"], partly["label_delay"]) == ("chargeback_date", "30d")


@pytest.mark.parametrize(
    "columns",
    [
        {"has_cbk": fraud == 1},
        {"fraud_flagged": row % 2, "prior_fraud": row % 3 // 2, "Is Fraud?": fraud.replace_strict({0: "No", 1: "Yes"})},
        {"ticket_class": row % 2, "class": fraud.replace_strict({0: "legit", 1: "fraud"})},
        {"chargeback": if_fraud(pl.lit("Y"))},
    ],
)
def test_the_label_is_found(columns):
    np.testing.assert_array_equal(Proposal(plain(is_fraud=None, **columns)).load().labels, FACTS["fraud"])


@pytest.mark.parametrize("columns", [{"bad": fraud}, {"label": 1 - fraud}, {"fraud": one_of("a", "b", "c")}])
def test_a_doubtful_label_is_a_question(columns):
    proposal = Proposal(plain(is_fraud=None, **columns))
    assert proposal.questions == ["label"]
    assert f'"{next(iter(columns))}"' in proposal.text.partition('label = "?"')[2].splitlines()[0]


@pytest.mark.parametrize(
    "columns",
    [
        {"fee_amount": exports.fee, "Disputed Amount": if_fraud(amount), "Gross": named("${}", "amount")},
        {"avg_amount": exports.fee, "total_items": row % 4, "purchase_value": amount},
        {"amount_cents": cents},
        {"amount_cents": cents, "ccy": pl.lit("EUR")},
        {"amount_usd": amount, "currency": one_of("USD", "JPY")},
    ],
)
def test_the_amount_is_found_and_read_in_whole_units(columns):
    rows = Proposal(plain(amount=None, **columns)).load()
    np.testing.assert_allclose(numbers(rows, rows.schema.amount), FACTS["amount"])


def test_rates_and_minor_units_are_questions_on_one_line():
    proposal = Proposal(plain(amount=cents, currency=one_of("eur", "jpy")))
    assert proposal.questions == ["currency"]
    in_yen = FACTS.select(one_of(False, True)).to_series().to_numpy()
    expected = FACTS["amount"].to_numpy() * np.where(in_yen, 100 * 0.006, 1)
    np.testing.assert_allclose(numbers(proposal.load("true", "0.006"), "amount"), expected)


def test_whole_amounts_are_a_question_unless_they_are_too_small_for_cents():
    assert Proposal(plain(amount=cents // 100)).questions == []
    np.testing.assert_allclose(numbers(Proposal(plain(amount=cents)).load('"EUR"', "true"), "amount"), FACTS["amount"])


def test_currencies_may_be_given_by_number():
    assert Proposal(plain(ccy=one_of(978, 36)))["currency"] == {"column": "ccy", "code": "EUR", "rates": {"AUD": "?"}}


@pytest.mark.parametrize(
    ("columns", "entities"),
    [
        ({"user_id": pl.col("user"), "card_number": masked}, {"card": "card_number", "customer": "user_id"}),
        ({"User": pl.col("user"), "Card": pl.col("card") % 2}, {"card": ["User", "Card"], "customer": "User"}),
        ({"card_id": named("card_{}", row), "fingerprint": named("fp{}Xy", "card")}, {"card": "fingerprint"}),
        ({"a": pl.col("pan"), "b": email, "c": ip}, {"card": "a", "email": "b", "ip": "c"}),
        ({"user_id": row * 7 % 601, "DEVICEID": named("d{}", "device")}, {"device": "DEVICEID"}),
        ({"merchant_name": named("The {}", "shop"), "merchant_category": row % 12}, {"merchant": "merchant_name"}),
        ({"card": one_of("visa", "amex"), "device": one_of("phone", "pc"), "days_since_card": row % 40}, {}),
        (
            {
                "customer": pl.col("user"),
                "email": pl.when(row % 2 == 0).then(email.str.to_uppercase()).otherwise(email),
            },
            {"customer": "customer"},
        ),
    ],
)
def test_entities_are_found_and_none_mirrors_another(columns, entities):
    proposal = Proposal(plain(**columns))
    assert proposal["entities"] == entities
    assert set(proposal.load().schema.entities) == set(entities)


def test_derived_fields_have_the_right_values():
    billing = one_of("DE", "FR")
    frame = plain(
        signup_time=signed_up,
        lat=pl.lit(0.0),
        lon=pl.col("luck"),
        merch_lat=pl.lit(0.0),
        merch_lon=pl.lit(0.0),
        email=email,
        pan=masked,
        billing_country=billing,
        ip_country=pl.when(row % 5 == 0).then(pl.lit("us")).otherwise(billing.str.to_lowercase()),
    )
    rows = Proposal(frame).load()
    ages = FACTS.select((at - signed_up).dt.total_seconds() / 86_400).to_series()
    np.testing.assert_allclose(numbers(rows, "account_age_days"), ages)
    np.testing.assert_allclose(numbers(rows, "distance_in_km"), FACTS["luck"] * 111.2, rtol=0.002)
    np.testing.assert_array_equal(numbers(rows, "country_mismatch_billing_ip"), np.arange(len(FACTS)) % 5 == 0)
    assert rows.payments.texts["email_domain"].cells() == [f"mail{user % 3}.example" for user in FACTS["user"]]
    assert rows.payments.texts["card_bin"].cells() == FACTS["pan"].str.head(6).to_list()


def test_a_sign_up_date_needs_no_clock():
    rows = Proposal(plain(time=spelt("%d/%m/%Y %T"), member_since=signed_up.dt.strftime("%d/%m/%Y"))).load()
    ages = FACTS.select((at - signed_up.dt.truncate("1d")).dt.total_seconds() / 86_400).to_series()
    np.testing.assert_allclose(numbers(rows, "account_age_days"), ages)


def test_what_comes_after_the_decision_or_is_personal_is_no_input():
    unwanted = {
        "state": one_of("Paid", "Pending"),
        "Errors?": one_of("none", "Bad PIN"),
        "fee": exports.fee,
        "refunded": row % 2,
        "x": if_fraud(amount),
        "line": row,
        "hour_of_day": at.dt.hour(),
        "month": at.dt.month(),
        "last_name": named("N{}", row % 7),
        "sex": one_of("F", "M"),
        "zip": named("0{}", row % 9 + 1000),
    }
    proposal = Proposal(plain(**unwanted, previous_chargebacks=row % 3, account_age=row % 50))
    assert set(proposal["ignore"]) == set(unwanted)
    assert proposal.load().schema.numeric == ["amount", "previous_chargebacks", "account_age"]


def test_odd_names_stay_text():
    odd = ' "x" \\ it\'s\n# ü\x7f'
    proposal = Proposal(
        plain(**{f"signup{odd}": signed_up, f"kind{odd}": one_of("a", "b"), "account_age_days": row % 9})
    )
    schema = proposal.load().schema
    assert schema.categorical == ("channel", "kind" + odd.replace("\n", " "))
    assert "account_age_days_derived" in schema.numeric


def test_no_card_number_is_printed():
    frame = plain(card=pl.col("pan"), time=pl.col("pan"), currency=pl.col("pan"), fraud=pl.col("pan"), is_fraud=None)
    assert not re.search(r"\d{6}", Proposal(frame).text)
    plain(card=pl.col("pan")).write_csv("headless.csv", include_header=False)
    with pytest.raises(DataError, match="names the columns") as refusal:
        propose(Path("headless.csv"))
    assert not re.search(r"\d{6}", str(refusal.value))


@pytest.mark.parametrize(
    ("shape", "answers", "hours_behind", "amount_column", "entities"),
    [
        ("ADYEN", ["1.2", "0.006"], -1, "Main Amount", ["Shopper PAN", "Shopper Reference", "Shopper IP"]),
        ("BRAINTREE", [], 0, "Amount Authorized", ["Credit Card Number", "Customer ID"]),
        ("SQUARE", [], 5, "Total Collected", [["Customer ID", "PAN Suffix"], "Customer ID"]),
        ("IEEE_CIS", ['"%s"'], (86_400 - exports.START.timestamp()) / 3600, "TransactionAmt", []),
        (
            "NESTED",
            ["true", "0.9", "0.006"],
            0,
            "amount.value",
            ["payment_method.card.fingerprint", "customer.id", "session.device_id", "session.ip"],
        ),
    ],
)
def test_an_export_trains_with_at_most_one_line_edited(shape, answers, hours_behind, amount_column, entities):
    proposal = Proposal(shaped(getattr(exports, shape)), "data.jsonl" if shape == "NESTED" else "data.csv")
    assert len(proposal.questions) == bool(answers)
    assert (proposal["amount"], list(proposal["entities"].values())) == (amount_column, entities)
    rows = proposal.load(*answers)
    np.testing.assert_allclose(rows.payments.times, SECONDS + 3600 * hours_behind, rtol=0, atol=0.01)
    np.testing.assert_array_equal(rows.labels, FACTS["fraud"])


def test_a_count_of_hours_is_a_question():
    proposal = Proposal(shaped(exports.PAYSIM))
    assert (proposal["label"], proposal.questions) == ("isFraud", ["time"])
    assert proposal.load("[]").schema.numeric == ["amount", "oldbalanceOrg"]


def test_a_gateways_statuses_become_the_outcome():
    proposal = Proposal(plain(user_id=pl.col("user"), status=one_of("Succeeded", "Failed", "Pending")))
    schema = proposal.load().schema
    assert "in ('failed') then 'refused'" in proposal["derived"][schema.outcome]
    assert "status" not in schema.categorical


def test_a_dispute_date_without_a_clock_is_the_labels_time(tmp_path):
    rows = [f"{day}/03/2025 10:{at:02},{at}.5,0," for day in range(13, 20) for at in range(10)]
    lines = ["created,amount,is_fraud,dispute_date", *rows, "20/03/2025 11:00,9.5,1,28/03/2025"]
    (tmp_path / "disputes.csv").write_text("\n".join(lines))
    assert 'label_time = "dispute_date"' in propose(tmp_path / "disputes.csv")
