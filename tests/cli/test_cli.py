"""What a newcomer types, and the mistakes that they make."""

import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from drifting import decide, payments
from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import DataError
from fraudgate.inputs.schema import SchemaFile
from fraudgate.ledger import Ledger
from harness import FRAUDGATE, environment, eventually, run

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def test_it_gives_its_version_and_a_whole_sentence_for_each_command(tmp_path):
    assert run("--version", cwd=tmp_path) == f"fraudgate {PROJECT['version']}\n"
    commands = run("-h", cwd=tmp_path, COLUMNS=80).partition("Commands:")[2]
    assert "rollback" in commands
    assert "..." not in commands


@pytest.mark.parametrize(
    "command", ["train p.csv", "score p.csv", "evaluate p.csv", "reproduce p.csv", "schema p.csv", "simulate", "export"]
)
def test_a_place_that_cannot_be_written_is_refused_before_any_work(command, tmp_path):
    (tmp_path / "taken").touch()
    said = run(*command.split(), "--out", "taken/new/out.csv", cwd=tmp_path, fails=True)
    assert said == f"Error: Cannot write in {tmp_path / 'taken'}: Not a directory. Choose another place.\n"


@pytest.mark.parametrize("command", ["score --out scores.csv", "evaluate --out report", "backfill", "whatif"])
def test_a_forgotten_model_option_is_named_as_the_cause(command, plain, tmp_path):
    assert "--model" in run(*command.split(), plain / "payments.csv", cwd=tmp_path, fails=True)


def test_a_ulb_file_that_lacks_one_column_is_told_just_that(ulb_examples, tmp_path):
    pl.DataFrame([ulb_examples["legitimate"]]).drop("V7").write_csv(tmp_path / "short.csv")
    said = run("score", "short.csv", "--out", "scores.csv", cwd=tmp_path, fails=True)
    assert 'no column "V7"' in said
    assert "--model" not in said


def test_a_missing_extra_gets_the_command_for_this_very_environment(tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ModuleNotFoundError(name='psycopg')")
    said = run("whatif", cwd=tmp_path, fails=True, PYTHONPATH=tmp_path, FRAUDGATE_LEDGER="postgresql:///unused")
    assert shlex.split(said.partition("with: ")[2]) == [sys.executable, "-m", "pip", "install", "fraudgate[postgres]"]


@pytest.mark.parametrize("span", ["400", "1y", "99999999999d"])
def test_a_span_that_makes_no_sense_is_refused_by_its_option(span, tmp_path):
    Ledger("fraudgate.db").close()
    assert "--older-than must be" in run("prune", "--older-than", span, cwd=tmp_path, fails=True)


def test_chargebacks_with_a_doubtful_date_are_sent_to_the_option_that_settles_it(tmp_path):
    Ledger("fraudgate.db").close()
    Path("chargebacks.csv").write_text("transaction_id,is_fraud,reported_at\nt-1,1,04/03/2025\n")
    assert "--time-format" in run("labels", "chargebacks.csv", cwd=tmp_path, fails=True)
    assert "unmatched: t-1" in run("labels", "chargebacks.csv", "--time-format", "%d/%m/%Y", cwd=tmp_path)


def test_a_proposed_schema_makes_its_folder_and_never_replaces_an_edited_one(plain, tmp_path):
    command, written = ("schema", plain / "payments.csv", "--out", "new/schema.toml"), tmp_path / "new/schema.toml"
    run(*command, cwd=tmp_path)
    assert SchemaFile.read(written).label == "Class"
    written.write_text("edited")
    assert "another name" in run(*command, cwd=tmp_path, fails=True)
    assert written.read_text() == "edited"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('label = "y"\nlabel_dealy = "3d"', "Did you mean label_delay?"),
        ('amount = "a"', "label: is missing"),
        ('label = "y"\ntime = "t"\n[entities]\ncard = "c"\nignore = ["name"]', "ignore stands below"),
    ],
)
def test_a_slip_in_a_schema_file_is_named(text, advice):
    Path("schema.toml").write_text(text)
    with pytest.raises(DataError, match=advice):
        SchemaFile.read(Path("schema.toml"))


def test_whatif_on_the_ledger_passes_over_no_option_in_silence(plain, tmp_path):
    bundle, requests = Bundle.read(plain / "bundle"), payments(20, 1)[0]
    schema = bundle.schema.model_validate(bundle.schema.model_dump() | {"amount": None})
    with Ledger("fraudgate.db") as ledger:
        decide(ledger, Bundle.of(bundle.manifest.model_copy(update={"input_schema": schema}), bundle.files), requests)
    assert "no effect" in run("whatif", "--model", plain / "bundle", cwd=tmp_path)
    assert "need amounts" in run("whatif", "--c-fn-rate", 1, cwd=tmp_path, fails=True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_command_that_is_stopped_leaves_nothing_behind(stop, ulb_examples, tmp_path):
    pl.DataFrame([ulb_examples["fraudulent"]] * 100_000).write_parquet(tmp_path / "many.parquet")
    command = [*FRAUDGATE, "score", "many.parquet", "--out", "out/scores.csv"]
    with subprocess.Popen(
        command,
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        eventually(lambda: list(tmp_path.glob("out/.*/scores.csv")))
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + stop
    assert not list((tmp_path / "out").iterdir())


def test_being_stopped_inside_a_query_is_no_crash():
    script = """if True:
        import os, signal, threading, duckdb
        from fraudgate.cli import app, main

        @app.command()
        def query():
            connection = duckdb.connect()
            connection.execute("SET enable_progress_bar = false; SET threads = 1")
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGTERM]).start()
            connection.execute("SELECT sum(hash(range)) FROM range(10000000000)")

        main()
    """
    done = subprocess.run([sys.executable, "-c", script, "query"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (128 + signal.SIGTERM, "")
