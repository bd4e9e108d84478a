import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import polars as pl
import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from polars.testing import assert_frame_equal

import harness
from harness import Service, run
from test_releases import restore

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
RELEASE = ROOT / "tests/releases/0.1.0"
TRAINING_LIBRARIES = {
    "fraudgate_training", "imblearn", "keras", "matplotlib", "onnx", "onnxmltools", "pandas", "scipy", "shap",
    "skl2onnx", "sklearn", "tensorflow", "tf2onnx", "xgboost",
}  # fmt: skip


@pytest.fixture(scope="module")
def unpacked_wheel(made_once):
    def fill(folder):
        command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
        built = subprocess.run(command, capture_output=True, text=True)
        assert built.returncode == 0, built.stdout + built.stderr
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder / "site")

    return made_once("wheel", fill) / "site"


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_the_wheel_holds_both_packages_with_their_assets_and_the_shipped_bundle(unpacked_wheel):
    assert {path.name for path in unpacked_wheel.iterdir() if path.suffix != ".dist-info"} == {
        "fraudgate",
        "fraudgate_training",
    }
    assert contents(unpacked_wheel / "fraudgate/shipped") == contents(ROOT / "models/ulb")
    for source in ("app", "training"):
        assert contents(ROOT / source).keys() <= contents(unpacked_wheel).keys()


def test_the_base_install_asks_for_no_training_library(unpacked_wheel):
    metadata = next(unpacked_wheel.glob("*.dist-info/METADATA")).read_text()
    required = set(re.findall(r"^Requires-Dist: ([\w-]+)(?!.*extra ==)", metadata, re.MULTILINE))
    assert "onnxruntime" in required
    assert not required & (TRAINING_LIBRARIES | {"scikit-learn", "imbalanced-learn", "xgboost-cpu", "tensorflow-cpu"})


def test_make_refuses_an_old_python_before_it_builds_an_environment_on_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 10, 0)")
    python = shlex.join(["env", f"PYTHONPATH={tmp_path}", sys.executable])
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    made = subprocess.run(["make", "serve", f"PYTHON={python}"], capture_output=True, text=True)
    assert "make serve PYTHON=python3.11" in made.stderr
    assert not (tmp_path / ".venv").exists()


def test_the_wheel_serves_its_own_bundle_and_imports_no_training_library(unpacked_wheel, ulb_examples, tmp_path):
    with Service(tmp_path, PYTHONPATH=unpacked_wheel, PYTHONVERBOSE=1) as service:
        reply = service.post("/score", json=ulb_examples["fraudulent"]).json()
        assert all(service.get(route).is_success for route in ("/", "/model", "/metrics", "/openapi.json"))
    assert reply["decision"] == "decline"
    assert reply["reason_codes"]
    log = service.log.read_text()
    assert f"{unpacked_wheel}/fraudgate/bundles/bundle.py" in log
    assert str(ROOT / "app/fraudgate") not in log
    imported = set(re.findall(r"^import '(\w+)", log, re.MULTILINE))
    assert "onnxruntime" in imported
    assert not imported & TRAINING_LIBRARIES


@pytest.fixture(scope="module")
def uv():
    """Run uv on the index that pip is set up to use, whose settings uv does not read by itself."""
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    pip = dict(re.findall(r"^(\S+)='(.*)'$", listed, re.MULTILINE))
    settings = {
        variable: pip[f"{section}.{option}"]
        for option, variable in {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE", "proxy": "ALL_PROXY"}.items()
        for section in ("global", "install", ":env:")
        if f"{section}.{option}" in pip
    }
    settings = {"UV_HTTP_TIMEOUT": "180"} | settings | os.environ | {"UV_PYTHON_DOWNLOADS": "never"}

    def call(*arguments):
        command = [sys.executable, "-m", "uv", *arguments]
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


@pytest.mark.parametrize("python", PYTHONS)
def test_the_pins_resolve_to_wheels_and_leave_nothing_unpinned(python, uv):
    resolved = uv(
        "pip", "compile", ROOT / "pyproject.toml", "--all-extras", "--constraints", ROOT / "constraints.txt",
        "--python", sys.executable, "--python-version", python, "--only-binary", ":all:",
        "--no-header", "--no-annotate",
    )  # fmt: skip
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()]
    target = {"python_version": python, "python_full_version": f"{python}.0"}
    in_force = {f"{pin.name}{pin.specifier}" for pin in pins if not pin.marker or pin.marker.evaluate(target)}
    assert "onnxruntime==" in resolved
    assert set(resolved.split()) - in_force == set()


def test_uvicorn_is_held_to_the_minor_version_whose_protocol_we_subclass():
    (allowed,) = [each.specifier for each in map(Requirement, PROJECT["dependencies"]) if each.name == "uvicorn"]
    tested = Version(re.search(r"^uvicorn==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1])
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed


@pytest.fixture
def lowest(made_once, unpacked_wheel, uv, monkeypatch):
    """Make `run` and `serve` use the wheel, installed with the oldest libraries that it and `postgres` allow."""

    def fill(folder):
        uv("venv", "--clear", "--python", sys.executable, folder / "venv")
        install = ["pip", "install", "--python", folder / "venv", "--only-binary", ":all:"]
        # Given the wheel, uv would count fraudgate as the only direct requirement.
        uv(*install, "--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml", "--extra", "postgres")
        uv(*install, "--no-deps", *unpacked_wheel.parent.glob("*.whl"))

    python = made_once("lowest", fill) / "venv/bin/python"
    monkeypatch.setattr(harness, "FRAUDGATE", [python, "-m", "fraudgate"])
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    return python


def test_each_lower_bound_is_the_version_that_gets_tested(lowest, uv):
    required = [Requirement(each) for each in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["postgres"]]
    bounds = {
        each.name: Version(limit.version) for each in required for limit in each.specifier if limit.operator != "<"
    }
    assert bounds.keys() == {each.name for each in required}
    if "{}.{}".format(*sys.version_info) != PYTHONS[0]:
        pytest.skip("Some of the oldest versions have no wheel for a newer Python.")
    listed = json.loads(uv("pip", "list", "--python", lowest, "--format", "json"))
    assert {each["name"]: Version(each["version"]) for each in listed if each["name"] in bounds} == bounds


def test_the_lowest_versions_score_a_csv_and_manage_a_store(lowest, tmp_path):
    pl.read_parquet(RELEASE / "plain.parquet").write_csv("payments.csv")
    shutil.copytree(RELEASE / "store", "store")
    run("promote", RELEASE / "plain", "--model", "store", "--force", cwd=tmp_path)
    run("score", "payments.csv", "--model", "store", "--out", "scores.csv", cwd=tmp_path)
    columns = ["fraud_probability", "decision"]
    now, then = pl.read_csv("scores.csv"), pl.read_parquet(RELEASE / "plain.scores.parquet")
    assert_frame_equal(now.select(columns), then.select(columns), check_dtypes=False)
    assert "--workers" in run("serve", "--help", cwd=tmp_path)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_lowest_versions_serve_a_history_bundle_on_a_ledger(kind, lowest, request, serve, tmp_path):
    store = restore(RELEASE, kind, request)
    expected = json.loads(gzip.decompress((RELEASE / f"{kind}.json.gz").read_bytes()))
    service = serve("--model", RELEASE / "history", **store)
    assert service.process.args[0] == lowest

    retry, (first, *others) = expected["retries"][0], expected["later"]
    assert service.post("/score", json=retry["request"]).json() == retry["reply"]
    replies = [service.post("/score", json=first["request"]).json()]
    batch = {"transactions": [each["request"] for each in others]}
    replies += service.post("/score/batch", json=batch).json()["results"]
    probabilities = [each["reply"]["fraud_probability"] for each in expected["later"]]
    assert [reply["fraud_probability"] for reply in replies] == pytest.approx(probabilities, rel=1e-5)
    assert service.post("/score", json={}).status_code == 422

    payment = replies[0]["transaction_id"]
    service.post("/feedback", json={"transaction_id": payment, "is_fraud": True}).raise_for_status()
    assert service.get(f"/decisions/{payment}").json()["label"]["is_fraud"] is True
    for route in ("/", "/admin/now", "/docs/swagger-ui-bundle.js", "/metrics", "/model", "/openapi.json", "/readyz"):
        service.get(route).raise_for_status()

    run("export", "--out", "ledger.csv", cwd=tmp_path, **store)
    before = pl.read_parquet(RELEASE / f"{kind}.export.parquet").height
    assert pl.read_csv("ledger.csv", infer_schema=False).height == before + len(replies)


def test_the_lowest_cryptography_has_what_the_service_uses(lowest):
    uses = """
from cryptography import x509
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
x509.load_pem_x509_certificates, x509.Certificate.not_valid_after_utc
cipher = AESSIV(bytes(64))
for text in (b"card", b""):
    assert cipher.decrypt(cipher.encrypt(text, [b"field"]), [b"field"]) == text
"""
    subprocess.run([lowest, "-c", uses], check=True)
