"""Faults under steady traffic, and whether the ledger lost anything. It exits with 1 on any finding.

python benchmarks/chaos.py --store sqlite --minutes 15 --seed 1

The seed fixes the payments and the faults, with their order and lengths, but not how processes interleave.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

# Python prefers a package to a module of the same name, so these come from the link to tests/chaos.
from chaos.commands import OF_THE_COMMANDS
from chaos.payments import train_bundles
from chaos.stores import STORES
from chaos.trial import Trial, kinds_for

ALWAYS_COUNTED = (
    "lost",
    "changed",
    "doubled",
    "label lost",
    "event lost",
    "not deleted",
    "history",
    "damaged",
    "bad status",
    "no recovery",
)


def show_progress(outcome):
    ending = "needed help" if outcome.recovery_seconds is None else f"back in {outcome.recovery_seconds:.1f} s"
    print(f"{time.strftime('%X')} fault {outcome.number}, {outcome.kind}: {ending}", file=sys.stderr, flush=True)


def report(trial, findings):
    print("\n| Fault | Times | Commands hit at work | Failed attempts | Median recovery | Longest |")
    print("| --- " * 6 + "|")
    for kind in sorted({outcome.kind for outcome in trial.outcomes}):
        outcomes = [outcome for outcome in trial.outcomes if outcome.kind == kind]
        seconds = [float("inf") if each.recovery_seconds is None else each.recovery_seconds for each in outcomes]
        at_work = sum(each.at_work for each in outcomes) if kind in OF_THE_COMMANDS else ""
        failures = sum(each.failures for each in outcomes)
        print(
            f"| {kind} | {len(outcomes)} | {at_work} | {failures:,} | {median(seconds):.1f} s | {max(seconds):.1f} s |"
        )
    record, counts = trial.record, trial.record.counts
    print(f"\n{len(trial.outcomes)} faults.")
    if trial.left_out:
        print(f"Left out, because this user may not mount a tmpfs: {', '.join(trial.left_out)}.")
    print(f"{counts['requests']:,} requests acknowledged, of which {counts['retries']:,} were deliberate retries.")
    print(f"Failed attempts: {counts['503']:,} got 503, and {counts['dropped']:,} no reply.")
    print(f"{counts['labels']:,} labels and {counts['corrections']:,} corrections acknowledged by /feedback.")
    print(f"{counts['events']:,} events acknowledged.")
    print(
        f"Checked {len(record.replies):,} decisions, {len(record.payments) - len(record.replies):,} backfilled payments, "
        f"{sum(map(len, record.labels.values())):,} labels and {len(record.deleted):,} deleted payments."
    )
    found = Counter(dict.fromkeys(ALWAYS_COUNTED, 0))
    for kind, detail in findings:
        found[kind] += 1
        if found[kind] <= 5:
            print(f"  {kind}: {detail}")
    print("Findings: " + ", ".join(f"{kind} {number:,}" for kind, number in found.items()) + ".")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", choices=STORES, default="sqlite")
    parser.add_argument("--minutes", type=float, default=15, help="0 is one fault of each kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="only faults whose names hold one of these"
    )
    options = parser.parse_args()
    if not (kinds := [kind for kind in kinds_for(options.store) if any(text in kind for text in options.only)]):
        parser.error(f"--only matches none of: {', '.join(kinds_for(options.store))}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        # Unwinding stops the processes and unmounts the disk.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix="fraudgate-chaos-"))
    print(
        f"Seed {options.seed} on {options.store}. The logs are in {folder}, which is kept unless the trial passes.",
        flush=True,
    )
    train_bundles(folder)
    with Trial(folder, folder, options.store, seed=options.seed) as trial:
        trial.run(kinds=kinds, seconds=options.minutes * 60, on_outcome=show_progress)
        report(trial, findings := trial.check())
    if findings:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
