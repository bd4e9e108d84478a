"""What derived fields, rules and lists cost, and how quick a backtest and a change are.

    python benchmarks/steering.py [derived rules backtest change] [--handbook FILE] [--folder DIR]

Services take turns on the first core, and each ratio is the median of the rounds' own. The payments are made up, or
else the Handbook's first 50 days. With --folder, the bundles, ledgers and request bodies are kept for the next run.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate import Gate, Scorer
from fraudgate.bundles.bundle import shipped
from fraudgate.ledger import Ledger
from harness import PostgreSQL, Service, eventually, run
from history import DAY, START, made_up
from load import CORES, ON_FIRST_CORE, drive, posts
from workloads import made_up_rows

ROUNDS, SECONDS, BODIES = 7, 3, 400_000
KEYS = 'label = "is_fraud"\nid = "id"\ntimezone = "UTC"\nlabel_delay = "7d"\n'
NESTED = (
    KEYS
    + 'time = "created"\namount = "amount.value"\ncurrency = {column = "amount.currency", code = "EUR", minor_units = true, rates = {USD = 0.9}}\n'
)
ENTITIES = '[entities]\ncard = "card.id"\nmerchant = "merchant.id"\n'
SCHEMAS = {
    "flat": KEYS + 'time = "time"\namount = "amount"\n[entities]\ncard = "card"\nmerchant = "merchant"\n',
    "nested": NESTED + """categorical = ["issuer", "merchant_group"]
[derived]
cents = "amount.value % 100"
is_round = "amount.value % 1000 = 0"
is_small = "amount.value < 500"
tens = "floor(amount.value / 1000)"
band = "case when amount.value > 20000 then 2 when amount.value > 5000 then 1 else 0 end"
from_usual = "abs(amount.value - 5000)"
is_foreign = "amount.currency <> 'EUR'"
minute = "(created - '2018-01-01') % 3600"
issuer = "left(card.id, 1)"
merchant_group = "right(merchant.id, 1)"
""" + ENTITIES,
    "gateway": NESTED + """categorical = ["bin", "domain"]
ignore = ["customer.lat", "customer.lon", "merchant.lat", "merchant.lon"]
[derived]
account_age = "created - customer.signed_up"
is_new = "account_age < 7 * 86400"
distance = "distance_km(customer.lat, customer.lon, merchant.lat, merchant.lon)"
bin = "left(card.id, 1)"
domain = "split_part(lower(customer.email), '@', 2)"
name_length = "length(split_part(customer.email, '@', 1))"
abroad = "card.country <> merchant.country"
is_foreign = "amount.currency <> 'EUR'"
cents = "amount.value % 100"
band = "case when amount.value > 20000 then 2 when amount.value > 5000 then 1 else 0 end"
""" + ENTITIES,
}  # fmt: skip


def payments(handbook):
    if not handbook:
        frame = made_up(np.random.default_rng(0), 500_000, 5000, START, START + 50 * DAY)
        return frame.with_columns(time=pl.from_epoch("time"), day=(pl.col("time") - START) // DAY)
    names = {"TX_DATETIME": "time", "CUSTOMER_ID": "card", "TERMINAL_ID": "merchant", "TX_AMOUNT": "amount"}
    names |= {"TX_FRAUD": "is_fraud", "TX_TIME_DAYS": "day"}
    return pl.read_parquet(handbook, columns=list(names)).rename(names).filter(pl.col("day") < 50)


def shaped(frame, shape):
    card, merchant, moment = pl.col("card"), pl.col("merchant"), pl.col("time").dt.strftime("%FT%TZ")
    if shape == "flat":
        return frame.select("id", card, merchant, "amount", "is_fraud", time=moment)
    currency = pl.when(card % 5 == 0).then(pl.lit("usd")).otherwise(pl.lit("eur"))
    amount = pl.struct(value=(pl.col("amount") * 100).round().cast(pl.Int64), currency=currency)
    if shape == "nested":
        return frame.select(
            "id", "is_fraud", created=moment, amount=amount, card=pl.struct(id=card), merchant=pl.struct(id=merchant)
        )

    def place(owner):
        return {"lat": 43 + owner % 97 / 13, "lon": owner % 89 / 11}

    def country(owner):
        return pl.when(owner % 9 == 0).then(pl.lit("DE")).otherwise(pl.lit("FR"))

    email, signed_up = pl.format("User{}@mail{}.example", card, card % 7), 1_500_000_000 + card * 1000
    return frame.select(
        "id",
        "is_fraud",
        created=moment,
        amount=amount,
        card=pl.struct(id=card, country=country(card)),
        merchant=pl.struct(id=merchant, country=country(merchant), **place(merchant)),
        customer=pl.struct(email=email, signed_up=signed_up, **place(card)),
    )


def prepared(folder, shape, handbook):
    """A folder with `bundle`, a backfilled ledger in `state`, and `bodies.jsonl`."""
    if not (place := folder / shape).exists():
        (place / "state").mkdir(parents=True)
        frame = payments(handbook).with_row_index("id")
        shaped(frame.filter(pl.col("day") < 30), shape).write_parquet(place / "past.parquet")
        later = shaped(frame.filter(pl.col("day") >= 30), shape).drop("is_fraud").with_columns(id=pl.lit("@ID@"))
        later.head(BODIES).write_ndjson(place / "bodies.jsonl")
        (place / "schema.toml").write_text(SCHEMAS[shape])
        run("train", "past.parquet", "--schema", "schema.toml", "--out", "bundle", "--models", "xgboost", cwd=place)
        run("backfill", "../past.parquet", "--model", "../bundle", cwd=place / "state")
    return place


def policy(names, first_field):
    """Fifty rules, of which a few match now and then, and ten segments, of which most payments are in one."""
    random, text = np.random.default_rng(0), '[fields]\nip = "text"\ncountry = "text"\n'
    for at in range(50):
        one, two = (
            f"{name} > {limit * random.uniform(1, 2):.1f}"
            for name, limit in (names[each] for each in random.choice(len(names), 2, replace=False))
        )
        when = [
            f"{one} and {two}",
            f"{one} and amount between {at} and {at + 9} and fraud_probability > 0.001",
            f"({one} or {two}) and country in ('K{at}', 'NG')",
            f"amount > {3 + at} * {names[at % len(names)][0]} and {one} and not country like 'F%'",
            f"{one} and {two} and {first_field} in @watched",
        ][at % 5]
        then, mode = ["decline", "review", "challenge", "approve"][at % 4], "shadow" if at % 7 == 0 else "live"
        text += f'[[rule]]\nname = "r{at}"\nwhen = "{when}"\nthen = "{then}"\nmode = "{mode}"\n'
    for at in range(10):
        text += (
            f'[[segment]]\nname = "s{at}"\nwhen = "amount between {10 * at} and {10 * at + 8}"\nC_FP = {1 + at / 10}\n'
        )
    return text


def with_policy(place, bundle, names, field):
    """A copy of `state` as `steered`, with the policy and a block list of a million entries."""
    if not (state := place / "steered").exists():
        shutil.copytree(place / "state", state)
        (place / "policy.toml").write_text(policy(names, field))
        (place / "million.txt").write_text("".join(f"{at}\n" for at in range(10**9, 10**9 + 10**6)))
        run("policy", "apply", "../policy.toml", "--model", bundle, cwd=state)
        run("list", "add", "watched", field, "7", "--model", bundle, cwd=state)
        started = time.perf_counter()
        run("list", "import", "block", field, "../million.txt", "--model", bundle, cwd=state)
        print(f"Imported a million entries in {time.perf_counter() - started:.1f} s.")
    return state


def steered_history(folder, handbook):
    place = prepared(folder, "flat", handbook)
    names = [("card_count_1h", 2), ("card_count_24h", 6), ("card_amount_24h", 500), ("merchant_count_24h", 4)]
    names += [
        ("card_amount_ratio", 2),
        ("merchant_fraud_rate_7d", 0.2),
        ("card_mean_30d", 90),
        ("card_reported_frauds", 1),
    ]
    with_policy(place, place / "bundle", names, "card")
    return place


def steered_ulb(folder):
    if not (place := folder / "ulb").exists():
        (place / "state").mkdir(parents=True)
        (place / "bundle").symlink_to(shipped())
        rows = made_up_rows(20_000).drop("Class")
        rows.with_columns(
            transaction_id=pl.lit("@ID@"), ip=pl.format("10.1.{}.7", pl.int_range(pl.len()) % 250), country=pl.lit("FR")
        ).write_ndjson(place / "bodies.jsonl")
    with_policy(place, shipped(), [(f"V{at}", 2) for at in range(1, 9)], "ip")
    return place


def compare(arms):
    """Each arm is a name, a prepared folder and its ledger's folder. The first is the yardstick."""
    with ExitStack() as running:
        services = []
        for _, place, state in arms:
            shutil.copytree(place / state, copy := Path(running.enter_context(tempfile.TemporaryDirectory())) / "state")
            service = running.enter_context(Service(copy, "--model", place / "bundle", prefix=ON_FIRST_CORE))
            services.append((service, posts(map(json.loads, (place / "bodies.jsonl").read_text().splitlines()))))
            drive(service.port, services[-1][1], 1)
        os.sync()
        lone = [
            [drive(each.port, stream, 0.5, connections=1).ms(0.5) for each, stream in services] for _ in range(ROUNDS)
        ]
        loads = [[drive(each.port, stream, SECONDS) for each, stream in services] for _ in range(ROUNDS)]
        rates, lone = np.array([[load.rate for load in each] for each in loads]), np.array(lone)
        for at, ((name, *_), (service, _)) in enumerate(zip(arms, services, strict=True)):
            decided = service.metric("fraudgate_decisions_total")
            stopped = 1 - service.metric("fraudgate_decisions_total", decision="approve") / decided
            print(
                f"{name}: {np.median(rates[:, at]):,.0f}/s, {np.median(rates[:, at] / rates[:, 0]):.0%}; alone {np.median(lone[:, at]):.3f} ms, "
                f"{np.median(lone[:, at] - lone[:, 0]):+.3f}; {stopped:.1%} not approved; {sum(each[at].failed for each in loads)} failed"
            )


def derived(folder, handbook):
    compare([(shape, prepared(folder, shape, handbook), "state") for shape in SCHEMAS])


def rules(folder, handbook):
    for name, place in (("ULB", steered_ulb(folder)), ("history", steered_history(folder, handbook))):
        compare([(name, place, "state"), (f"{name} with the policy", place, "steered")])


def backtest(folder, handbook):
    place = steered_history(folder, handbook)
    rows = payments(handbook).with_columns(id=pl.lit(""))
    bodies = shaped(rows, "flat").drop("is_fraud").with_columns(country=pl.lit("FR"))
    with PostgreSQL() as server, tempfile.TemporaryDirectory() as scratch:
        for name, store in (
            ("SQLite", {"FRAUDGATE_LEDGER": f"{scratch}/ledger.db"}),
            ("PostgreSQL", server.new_ledger()),
        ):
            options = ["--model", place / "bundle"]
            run("policy", "apply", place / "policy.toml", *options, cwd=scratch, **store)
            run("list", "import", "block", "card", place / "million.txt", *options, cwd=scratch, **store)
            with Ledger(store["FRAUDGATE_LEDGER"], hash_key=store.get("FRAUDGATE_HASH_KEY")) as ledger:
                gate = Gate(Scorer.load(place / "bundle", cold_start=True), ledger)
                for start in range(0, 1_000_000, 10_000):
                    part = bodies.slice(start % (bodies.height // 10_000 * 10_000), 10_000)
                    gate.score_batch(part.with_columns(id=pl.int_range(start, start + 10_000)).to_dicts())
            seconds = []
            for _ in range(3):
                started = time.perf_counter()
                found = json.loads(
                    run("policy", "backtest", place / "policy.toml", "--json", *options, cwd=scratch, **store)
                )
                seconds.append(time.perf_counter() - started)
            print(
                f"Backtest of {found['payments']:,} payments on {name}: {', '.join(f'{each:.1f}' for each in seconds)} s"
            )


def change(folder, handbook):
    place = steered_ulb(folder)
    body = json.loads((place / "bodies.jsonl").read_text().partition("\n")[0]) | {"transaction_id": None}
    with PostgreSQL() as server, tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        store, text, waits = server.new_ledger(), (place / "policy.toml").read_text(), {"policy": [], "list": []}
        run("policy", "apply", place / "policy.toml", cwd=scratch, **store)
        run("list", "import", "block", "ip", place / "million.txt", cwd=scratch, **store)
        first, second = (running.enter_context(Service(scratch, **store)) for _ in range(2))

        def wait(kind, rule, **fields):
            started = time.perf_counter()
            eventually(lambda: second.post("/score", json=body | fields).raise_for_status().json()["rule"] == rule)
            waits[kind].append(time.perf_counter() - started)

        for at in range(20):
            newest = f'[[rule]]\nname = "new{at}"\nwhen = "country = \'XX\'"\nthen = "decline"\n'
            first.put("/admin/policy", content=text.replace("[[rule]]", newest + "[[rule]]", 1)).raise_for_status()
            wait("policy", f"new{at}", country="XX")
            first.post("/admin/lists/block", json={"field": "ip", "value": f"192.0.2.{at}"}).raise_for_status()
            wait("list", "block", ip=f"192.0.2.{at}")
        print(
            "; ".join(
                f"a {kind} reached the other replica in at most {max(each):.2f} s" for kind, each in waits.items()
            )
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (derived, rules, backtest, change)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--handbook", type=lambda path: Path(path).resolve())
    parser.add_argument("--folder", type=lambda path: Path(path).resolve())
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in given.parts or parts:
            if name in ("derived", "rules"):
                os.sched_setaffinity(0, CORES[-1:])
            parts[name](given.folder or Path(temporary), given.handbook)
            os.sched_setaffinity(0, CORES)
