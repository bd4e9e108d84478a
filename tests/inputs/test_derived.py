"""Nested requests, currencies and derived fields give what the same payments give when worked out by hand."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gateway
from fraudgate import Costs, Gate, InvalidTransaction, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import DataError
from fraudgate.inputs.files.chargebacks import LabelColumns, read_label_file
from fraudgate.inputs.files.records import read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.requests import Validator
from fraudgate.inputs.schema import SchemaFile
from fraudgate.jobs.backfill import backfill
from fraudgate.jobs.export import export
from fraudgate.jobs.scoring import history_of, score_file
from fraudgate.ledger import Ledger
from fraudgate_training.data import columns, dataset
from fraudgate_training.fitting import pipeline

COSTS = Costs(false_negative_rate=0.5)


@pytest.fixture(scope="session")
def gateways(made_once, simulated):
    """nested.jsonl and flat.csv, each with its schema and its bundle."""

    def fill(folder):
        rows = pl.read_csv(simulated / "payments.csv").head(12_000).to_dicts()
        nested, flat = zip(*[gateway.both_ways(row, at) for at, row in enumerate(rows)], strict=True)
        gateway.write_lines(folder / "nested.jsonl", nested)
        pl.DataFrame(flat).write_csv(folder / "flat.csv")
        for data, schema in (("nested.jsonl", gateway.SCHEMA), ("flat.csv", gateway.FLAT_SCHEMA)):
            (path := (folder / data).with_suffix(".toml")).write_text(schema)
            loaded = dataset.load(folder / data, SchemaFile.read(path))
            pipeline.train(loaded, pipeline.choose(["xgboost"])[0]).bundle.write(path.with_suffix(""))

    return made_once("gateways", fill)


@pytest.fixture(scope="module")
def requests(gateways):
    return [json.loads(line) for line in (gateways / "nested.jsonl").read_text().splitlines()[:400]]


def features(bundle, data):
    table, schema = Table(data), bundle.schema
    records = read_all(table, schema)
    matrix = bundle.manifest.encoder().matrix(records.payments, history_of(records, table, schema))
    names = [name.removeprefix("merchant.").removesuffix(".value") for name in bundle.manifest.feature_names]
    return pl.DataFrame(matrix, names).select(sorted(names)), records.labels


def test_a_nested_file_in_three_currencies_has_the_features_of_a_flat_one(gateways):
    (nested, labels), (flat, same) = (
        features(Bundle.read(gateways / Path(data).stem), gateways / data) for data in ("nested.jsonl", "flat.csv")
    )
    assert nested.equals(flat)
    assert labels.tolist() == same.tolist()


def test_over_http_they_have_the_same_history_and_thresholds_and_no_card_is_kept(gateways, requests, serve, store):
    settings = {"C_FN_RATE": 0.5, "FRAUDGATE_COLD_START": 1} | store
    service = serve("--model", gateways / "nested", **settings)
    replies = [service.post("/score", json=each).raise_for_status().json() for each in requests[:30]]
    replies += service.post("/score/batch", json={"transactions": requests[30:]}).json()["results"]
    amounts = pl.read_csv(gateways / "flat.csv")["amount"].to_numpy()[:400]
    assert [each["threshold"] for each in replies] == pytest.approx(1 / (11 + 0.5 * amounts))

    score_file(
        Scorer.load(gateways / "nested", costs=COSTS), gateways / "nested.jsonl", Path("out.csv"), lambda _: None
    )
    assert [each["fraud_probability"] for each in replies] == pl.read_csv("out.csv")["fraud_probability"][
        :400
    ].to_list()
    flat, _ = features(Bundle.read(gateways / "flat"), gateways / "flat.csv")
    for at in range(380, 400):
        recorded = service.get(f"/decisions/{replies[at]['transaction_id']}")
        assert recorded.json()["features"]["merchant_amount_24h"] == pytest.approx(flat["merchant_amount_24h"][at])
        assert requests[at]["card"]["number"] not in recorded.text
        assert "holder" not in recorded.text.lower()
    assert "holder" not in (gateways / "nested/manifest.json").read_text().lower().replace("cardholder", "")

    shape = service.get("/openapi.json").json()["components"]["schemas"]["Transaction"]
    assert shape["properties"]["amount"]["required"] == ["value", "currency"]
    assert service.post("/score", json=shape["examples"][0]).status_code == 200
    form = service.get("/admin/trial-form").json()
    assert {field["name"] for field in form["fields"]} == form["examples"]["legitimate"].keys()
    assert service.post("/admin/trial", json=form["examples"]["legitimate"]).status_code == 200


def test_other_spellings_of_a_request_get_the_same_answer(gateways, requests):
    scorer, request = Scorer.load(gateways / "nested", costs=COSTS, cold_start=True), requests[0]
    request = request | {"merchant": request["merchant"] | {"mcc": "0764"}}
    value, mcc = request["amount"]["value"], request["merchant"]["mcc"]
    assert mcc in scorer.bundle.manifest.categories["merchant.mcc"].known
    for change in [
        {"amount": {"Value": str(value), "CURRENCY": 978}},
        {"amount": None, "amount.value": value, "Amount.Currency": "EUR"},
        {"merchant": request["merchant"] | {"mcc": int(mcc)}},
    ]:
        assert scorer.score(request | change) == scorer.score(request)
    checker = scorer.validator
    assert checker.payments([checker.read(request | change)[1]], [0]).texts["merchant.mcc"].cells() == [mcc]


def test_an_optional_field_in_another_letter_case_is_not_ignored(plain):
    scorer, request = Scorer.load(plain / "bundle"), {"transaction_id": "t", "a": 2, "b": -1, "noise": 0, "Amount": 5}
    assert scorer.score(request | {"C": 1.5}) == scorer.score(request | {"c": 1.5}) != scorer.score(request)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"amount": {"value": 5, "currency": "GBP"}}, "amount.currency: must be EUR.* has a rate: JPY, KWD"),
        ({"amount": {"value": 18.55, "currency": "EUR"}}, "amount.value: must be a whole number"),
        ({"amount": {"value": "18.55", "currency": "EUR"}}, "amount.value: must be a whole number"),
        ({"card": {"number": "4.11E+15"}}, "card.number: .*rounded"),
        ({"amount": 5}, "amount.value: is required"),
        ({"amount": {"value": "5,00", "currency": "EUR"}}, "amount.value: must be a number"),
        ({"amount": {"VALUE": 5, "Value": 6, "currency": "EUR"}}, "amount.value: is given twice"),
        ({"card": {"number": {"pan": 1}}}, "card.number: must be text or a number"),
        ({"customer": {"email": "a@b.c", "signed_up": "soon"}}, "customer.signed_up: is not an ISO"),
    ],
)
def test_a_bad_nested_request_is_refused_by_its_path(gateways, requests, change, problem):
    with pytest.raises(InvalidTransaction, match=problem):
        Scorer.load(gateways / "nested", cold_start=True).score(requests[0] | change)


def with_lines(gateways, **replaced):
    text = gateway.SCHEMA
    for name, expression in replaced.items():
        text = re.sub(rf"(?m)^{name} = .*\n", "", text).replace(
            "[derived]\n", f"[derived]\n{name} = {json.dumps(expression)}\n"
        )
    Path("changed.toml").write_text(text)
    return SchemaFile.read(Path("changed.toml"))


def test_recorded_payments_and_their_export_are_read_as_the_file_was(gateways, requests):
    bundle = Bundle.read(gateways / "nested")
    expected, _ = features(bundle, gateways / "nested.jsonl")
    with Ledger("ledger.db") as ledger:
        gate = Gate(Scorer(bundle, costs=COSTS, cold_start=True), ledger)
        gate.score_batch(requests)
        assert backfill(ledger, bundle, gateways / "nested.jsonl").known == len(requests)
        export(ledger, Path("export.csv"))
        # A challenger may derive something new from what was recorded, but not from what was not.
        changed = with_lines(gateways, account_age="(created - customer.signed_up) / 2", is_young="account_age < 9")
        halved = columns.resolve(Table(gateways / "nested.jsonl"), changed)
        rebuilt = ledger.rebuilding.payments(range(1, 501), halved).payments
        again = ledger.rebuilding.payments([1], bundle.schema).payments
        assert again.others["customer.signed_up"].tolist() == [requests[0]["customer"]["signed_up"] / 1000]
        other = columns.resolve(Table(gateways / "nested.jsonl"), with_lines(gateways, bin="left(card.number, 3)"))
        assert "card.number" in bundle.schema.lacks_for(other)
    assert rebuilt.amounts == pytest.approx(expected["amount"][:500].to_numpy())
    assert rebuilt.numbers[:, halved.numeric.index("account_age")] * 2 == pytest.approx(
        expected["account_age"][:500].to_numpy()
    )

    inputs = ["amount", "account_age", "is_young", "bin_risk", "domain_risk", "card_amount_24h"]
    assert features(bundle, Path("export.csv"))[0].select(inputs).equals(expected.select(inputs))
    again = dataset.load(Path("export.csv"), changed)
    assert {field.name for field in again.schema.given} == {field.name for field in bundle.schema.given}
    ages = again.payments.numbers[:, again.schema.numeric.index("account_age")]
    assert ages * 2 == pytest.approx(expected["account_age"].to_numpy())
    with pytest.raises(DataError, match=r'lacks the plain values of "merchant\.id"'):
        dataset.load(Path("export.csv"), with_lines(gateways, new="length(merchant.id)"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bin": "card.number"}, 'would put "card.number"'),
        ({"bin": "left(card.number, 9)"}, 'would put "card.number"'),
        ({"bin": "left(card.number, -4)"}, 'would put "card.number"'),
        ({"bin": "right(card.number, 4)"}, 'would put "card.number"'),
        ({"bin": "left(right(card.number, 10), 6)"}, 'would put "card.number"'),
        ({"bin": "left(coalesce(tail, card.number), 6)", "tail": "right(card.number, 10)"}, 'would put "card.number"'),
        ({"bin": "split_part(payer, ':', 2)"}, 'would put "card.number"'),
        ({"new": "number(card.number) / 7"}, 'would put "card.number"'),
        ({"new": "card.number / 7"}, "is text, where a number"),
        ({"bin": "upper(merchant.id)"}, 'would put "merchant.id"'),
        ({"new": "card.number = '4111 1111 1111 1111'"}, "has a card number in it"),
        ({"new": "dispute.reason is null"}, "part of the label"),
        ({"new": "not is_fraud"}, "part of the label"),
        ({"new": "created - custmer.signed_up"}, "new: `custmer.signed_up` at character 11 .* customer.signed_up?"),
        ({"new": "lower(customer.email)"}, "is text, and nothing uses it"),
        ({"account_age": "case when is_young then 1 end"}, "read each other"),
        ({"timezone": "UTC"}, "stands below"),
        ({"new": "?"}, 'questions(?s:.*)new = "\\?"'),
    ],
)
def test_a_derived_field_that_leaks_or_does_not_hang_together_is_refused(gateways, requests, changes, message):
    gateway.write_lines(Path("few.jsonl"), [*requests, requests[0] | {"dispute": {"reason": "fraud"}}])
    with pytest.raises(DataError, match=message):
        columns.resolve(Table(Path("few.jsonl")), with_lines(gateways, **changes))


def test_a_time_in_four_columns_and_a_field_derived_from_its_own_column():
    Path("data.csv").write_text("Y,M,D,T,born,cents,fraud\n2025,3,4,10:00,1965-03-04,1855,0\n2025,3,5,9:30,,100,1\n")
    derived = {"cents": "cents / 100", "age": "floor((payment_time - born) / 86400 / 365.25)"}
    file = SchemaFile(label="fraud", time=["Y", "M", "D", "T"], timezone="UTC", amount="cents", derived=derived)
    schema = columns.resolve(Table(Path("data.csv")), file)
    payments, checker = read_all(Table(Path("data.csv")), schema).payments, Validator(schema)
    _, inputs, moment = checker.read({"y": 2025, "m": 3, "d": 4, "t": "10:00", "born": "1965-03-04", "cents": 1855})
    for found in (payments, checker.payments([inputs], [moment])):
        assert (found.times[0], found.amounts[0], found.as_recorded(schema)[0]["age"]) == (1741082400, 18.55, 60)
    assert payments.as_recorded(schema)[1] == dict(cents=1, age=None, Y="2025", M="3", D="5", T="9:30", born=None)  # noqa: C408


def test_amounts_in_the_wrong_unit_are_named_by_score_and_refused_by_backfill(gateways):
    rows, scorer = pl.read_csv(gateways / "flat.csv", infer_schema=False).head(24), Scorer.load(gateways / "flat")
    rows.write_csv("right.csv")
    rows.with_columns(pl.col("amount").cast(float) * 100).write_csv("cents.csv")
    assert score_file(scorer, Path("right.csv"), Path("out.csv"), lambda _: None) == []
    assert "minor units" in score_file(scorer, Path("cents.csv"), Path("out.csv"), lambda _: None)[0]
    with Ledger("ledger.db") as ledger:
        with pytest.raises(DataError, match="far from the training data"):
            backfill(ledger, scorer.bundle, Path("cents.csv"))
        assert backfill(ledger, scorer.bundle, Path("cents.csv"), any_amounts=True).payments == 24


def test_where_chooses_the_rows_of_a_dispute_report():
    Path("disputes.csv").write_text(
        "Reference,Record Date,Zone,Record Type,Dispute Reason,Amount\n"
        "a,2025-02-03 10:15:00,PST,Chargeback,Card absent Fraud,12.50\n"
        "b,2025-02-03 10:15:00,PST,ChargebackReversed,Card absent fraud,12.50\n"
        ",2025-02-03 10:15:00,PST,Chargeback,Goods not received,30\n"
        "d,2025-02-03 10:15:00,PST,Chargeback,,30\n"
    )

    def chosen(where):
        named = LabelColumns("Reference", None, ["Record Date", "Zone"], None, True, where)
        return read_label_file(Path("disputes.csv"), SchemaFile(label="is_fraud"), named)

    found = chosen("""record_type = 'chargeback' and "Dispute Reason" like '%fraud%' and amount > 5""")
    assert ([label[:3] for label in found.labels], found.left_out) == (
        [("a", True, np.datetime64("2025-02-03T18:15:00").astype(int))],
        3,
    )
    assert chosen("record_date > '2025-03-01'").labels == []
    with pytest.raises(DataError, match='Did you mean "Record Type"'):
        chosen("recordtype = 'Chargeback'")
