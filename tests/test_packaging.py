import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import Service

ROOT = Path(__file__).parents[1]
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
    assert f"{unpacked_wheel}/fraudgate/bundle.py" in log
    assert str(ROOT / "app/fraudgate") not in log
    imported = set(re.findall(r"^import '(\w+)", log, re.MULTILINE))
    assert "onnxruntime" in imported
    assert not imported & TRAINING_LIBRARIES
