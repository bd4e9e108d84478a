"""The ledger at the end, against the record of what was acknowledged. Nothing else may be using it."""

import json
from collections import Counter, defaultdict
from math import isclose

from chaos.payments import DAY, START
from chaos.record import Finding, SetAside
from fraudgate import Costs, Scorer
from fraudgate.gate import Gate


def check(store, record, bundles):
    # The other checks could not rely on reading a damaged store.
    if damage := [Finding("damaged", problem) for problem in store.damage()]:
        return damage
    return [
        *check_payments(store, record),
        *check_labels(store, record),
        *check_events(store, record),
        *(finding for bundle in bundles for finding in check_history(store, record, bundle)),
    ]


def check_payments(store, record):
    rows = store.payments()
    copies = Counter(row[0] for row in rows)
    yield from (Finding("doubled", f"{given} is there {count} times") for given, count in copies.items() if count > 1)
    for given, time, amount, reply in rows:
        if sent := record.payments.get(given):
            found = (time, amount, reply and json.loads(reply))
            if found != (expected := (sent["time"], sent["amount"], record.replies.get(given))):
                yield Finding("changed", f"{given} was {expected}, and is {found}")
        elif given in record.deleted:
            yield Finding("not deleted", f"{given} is still there")
        elif given not in record.in_doubt:
            yield Finding("invented", f"{given} was never sent")
    # A retry finds its payment through an index, which must know every one of them too.
    with store.open_ledger() as ledger:
        findable = ledger.payments.answers(list(record.payments))
    for given in record.payments:
        if given not in copies:
            yield Finding("lost", f"{given} is not there")
        elif given not in findable:
            yield Finding("lost", f"{given} is there, but a retry would not find it")


def check_labels(store, record):
    found = defaultdict(list)
    for given, is_fraud, reported_at, in_force in store.labels():
        found[given].append((bool(is_fraud), reported_at, bool(in_force)))
    if orphans := found.pop(None, None):
        yield Finding("not deleted", f"{len(orphans)} labels have no payment")
    for given in sorted((found.keys() | record.labels.keys()) - record.in_doubt):
        labels = record.labels.get(given, [])
        expected = [(*label, number == len(labels)) for number, label in enumerate(labels, start=1)]
        if found[given] != expected:
            kind = "label lost" if len(found[given]) < len(expected) else "label changed"
            yield Finding(kind, f"{given} should have the labels {expected}, and has {found[given]}")


def check_events(store, record):
    found = defaultdict(list)
    for given, code in store.events():
        found[given].append(code)
    for given in (found.keys() | record.events.keys()) - record.in_doubt:
        if sorted(found[given]) != (expected := sorted(record.events.get(given, ()))):
            yield Finding("event lost", f"{given} should have the events {expected}, and has {found[given]}")


def check_history(store, record, bundle):
    """Only features are compared, so this does not depend on how states are stored."""
    probes = _probes(record)
    with store.copy() as copy:
        kept = _features(copy, bundle, probes)
    with store.copy() as copy:
        copy.forget_history()
        rebuilt = _features(copy, bundle, probes)
    for (probe, exempt), ours, theirs in zip(probes, kept, rebuilt, strict=True):
        differences = {
            name: (ours[name], theirs[name])
            for name in ours
            # Whether a pair is new belongs to both of its entities, and `erase` forgets it.
            if not (exempt and name.startswith(f"{exempt}_") and "_new_" not in name)
            and not _agree(ours[name], theirs[name])
        }
        if differences:
            whose = f"{probe['card']} at {probe['merchant']}, by bundle {bundle.version}"
            yield Finding("history", f"{whose}, as kept and as rebuilt: {differences}")


def _probes(record):
    """A next payment for every card and merchant, and one more when the latest labels have come to count."""
    shared = [each for each in record.payments.values() if each["card"].startswith("card")]
    shared.sort(key=lambda each: each["time"])
    now = max(shared[-1]["time"], START)
    latest = {each[entity]: each | {"time": now} for each in shared for entity in ("card", "merchant")}
    groups = [*map(SetAside, latest.values()), *record.set_aside]
    return [
        (payment | {"transaction_id": f"probe-{wait}-n{number}", "time": payment["time"] + wait}, exempt)
        for wait in (60, 4 * DAY)
        for number, (payment, exempt) in enumerate(groups)
    ]


def _features(store, bundle, probes):
    with store.open_ledger() as ledger:
        gate = Gate(Scorer(bundle, costs=Costs(false_negative=10, false_positive=1), cold_start=True), ledger)
        for start in range(0, len(probes), 1000):
            gate.score_batch(probe for probe, _ in probes[start : start + 1000])
        return [ledger.lookup.decision(probe["transaction_id"]).features for probe, _ in probes]


def _agree(ours, theirs):
    # Sums that are made in another order may round differently.
    return ours == theirs or (None not in (ours, theirs) and isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-6))
