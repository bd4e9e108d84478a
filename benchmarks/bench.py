"""Time each feature through each interface, beside its peer or its floor.

make bench ARGS="[PART ...] [--only numbers|history]"
make bench ARGS="[PART ...] --data payments.csv [--schema payments.toml] [--model DIR]"
"""

import argparse
import inspect
import os
import sys
import tempfile
from pathlib import Path

import polars as pl

import floors
import serving
import workloads
from fraudgate import Gate
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.ledger import Ledger
from harness import environment
from timing import best_seconds, command, heading, show


def python(work, seconds):
    """The floor is bare ONNX Runtime on a ready matrix and, for the Gate, a bare commit."""
    model, rows = floors.BareModel(work.bundle), work.rows(10_000)
    matrix = model.matrix([[row[column] for column in model.numbers] for row in rows])
    with Ledger(work.folder / "python.db") as ledger:
        for name, api in (("Scorer", work.scorer), ("Gate, on SQLite", Gate(work.scorer, ledger))):
            for size, count in ((1, 1000), (100, 10_000), (10_000, 10_000)):
                starts, fresh = range(0, count, size), iter([work.rows(count) for _ in range(3)])

                def ours(api=api, size=size, starts=starts, fresh=fresh):
                    rows = next(fresh)
                    return [
                        api.score(rows[at]) if size == 1 else api.score_batch(rows[at : at + size]) for at in starts
                    ]

                def bare(size=size, starts=starts):
                    return [model(matrix[at : at + size]) for at in starts]

                took, floor = (1e6 * best_seconds(job) / count for job in (ours, bare))
                if api is not work.scorer:
                    floor += 1e6 * floors.commit_seconds({"FRAUDGATE_LEDGER": "floor.db"}, str(rows[0]), min(size, 256))
                show(f"{name}, {size:,} at a time", f"{took:.1f} µs a row", f"{took / floor:.1f}x its floor")


def _ten_times_over(work):
    """The largest file repeated, to show how `score` grows. With history, its ids would be repeats."""
    if work.scorer.recipe:
        return []
    table, path = Table(work.files[-1]), work.folder / "tenfold.csv"
    pl.concat([pl.concat(table.chunks(table.columns)).drop(ROW).lazy()] * 10).sink_csv(path)
    return [path]


def commands(work, seconds):
    """Whole commands, with their start-up. They and their floors may use every core."""
    took, floor = (
        command(work.folder, *words, repeats=5, **program)[0]
        for words, program in ((["--help"], {}), (["-c", "import typer"], {"program": [sys.executable]}))
    )
    show("--help", f"{took:.2f} s", f"{took / floor:.1f}x importing Typer")
    bundle = ["--model", work.bundle]
    for path in work.files + _ten_times_over(work):
        table = Table(path)
        rows = sum(chunk.height for chunk in table.chunks(table.columns[:1]))
        cases = [(["score", path, *bundle, "--out", "scores.csv"], floors.score, 3)]
        if path in work.files:
            cases += [
                (["whatif", path, *bundle, "--max-decline-rate", "0.5%"], floors.score, 1),
                (["evaluate", path, *bundle, "--out", "report"], floors.score, 1),
                (["train", path, *work.training_options, "--out", f"{path.stem}-bundle"], floors.train, 1),
                (["backfill", path, *bundle], floors.backfill, 1),
                (["export", "--out", "export.parquet"], floors.export, 1),
            ]
        else:
            pl.scan_csv(path, infer_schema_length=None).sink_parquet(parquet := path.with_suffix(".parquet"))
            cases += [(["score", parquet, *bundle, "--out", "scores.parquet"], floors.score, 3)]
        for words, job, repeats in cases:
            took, peak = command(work.folder, *words, repeats=repeats, FRAUDGATE_LEDGER=f"{path.stem}.db")
            given = words[1] if words[0] == "score" else path
            bare = [floors.__file__, job.__name__, work.bundle, given]
            floor, _ = command(work.folder, *bare, program=[sys.executable], repeats=repeats)
            name = f"{words[0]}, {rows:,} rows" + f" of {given.suffix}" * (words[0] == "score")
            show(name, f"{took:.2f} s, {peak} MB", f"{took / floor:.2f}x {job.__doc__}")


PARTS = {
    part.__name__: part for part in (serving.score, serving.batch, serving.feedback, serving.start, python, commands)
}
MADE_UP = {make.__name__: make for make in (workloads.numbers, workloads.history)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    parser.add_argument("--seconds", type=float, default=2, help="of each HTTP load")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--only", choices=MADE_UP, help="one of the two made-up workloads")
    source.add_argument("--data", type=os.path.abspath, help="labelled payments, in place of the made-up ones")
    parser.add_argument("--schema", type=os.path.abspath, help="of --data, as for `fraudgate train`")
    parser.add_argument("--model", type=os.path.abspath, help="a bundle for --data; without it, one is trained")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {' or '.join(sorted(unknown))}; choose from {', '.join(PARTS)}")
    if (options.schema or options.model) and not options.data:
        parser.error("--schema and --model go with --data")

    def given(folder):
        schema, model = (path and Path(path) for path in (options.schema, options.model))
        return workloads.Workload(Path(options.data).name, folder, [Path(options.data)], schema, model)

    for name in os.environ.keys() - environment().keys():
        del os.environ[name]
    for make in [given] if options.data else [MADE_UP[options.only]] if options.only else MADE_UP.values():
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)  # Away from any .env.
            work = make(Path(scratch))
            for name in options.parts or PARTS:
                heading(f"## {name}: {work.name}\n\n{inspect.getdoc(PARTS[name]) or ''}".rstrip())
                PARTS[name](work, options.seconds)


if __name__ == "__main__":
    main()
