import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values
from prometheus_client.parser import text_string_to_metric_families

from fraudgate.server.worker import FINISH_SECONDS
from fraudgate.settings import Settings

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
ENV = Path(".env")


def read(path):
    return yaml.safe_load(path.read_text())


COMPOSE = read(ROOT / "docker-compose.yml")["services"]
RULE_FILES = [DEPLOY / name for name in read(DEPLOY / "prometheus.yml")["rule_files"]]


def rules():
    return [rule for path in RULE_FILES for group in read(path)["groups"] for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    return [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]


def promtool(*arguments):
    assert shutil.which("promtool"), "The tests need promtool. On Debian: apt-get install prometheus"
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def make_up():
    """With a stand-in for Compose, which shows the .env that it would have read."""
    shutil.copytree(DEPLOY, "deploy", dirs_exist_ok=True)
    command = ["make", "-f", ROOT / "Makefile", "up", f"PYTHON={sys.executable}", "COMPOSE=cp .env seen; true"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dotenv_values("seen"), output


def test_prometheus_accepts_its_configuration_and_loads_every_rule_file():
    promtool("check", "config", DEPLOY / "prometheus.yml")
    assert set(RULE_FILES) == set(DEPLOY.glob("*alerts.yml"))


def test_alerts_fire_when_they_should_and_only_then():
    cases = sorted(DEPLOY.glob("*test.yml"))
    promtool("test", "rules", *cases)
    tested = "".join(path.read_text() for path in cases)
    assert [rule["alert"] for rule in rules() if rule.get("alert", "") not in tested] == []


def test_prometheus_keeps_a_target_for_each_compose_replica_whether_it_runs_or_not():
    """The alert needs `up` to be 0 for a stopped container, under a name that a new address does not change."""
    command = ["promtool", "check", "service-discovery", "--timeout=1s", DEPLOY / "prometheus.yml", "fraudgate"]
    found = [target["labels"] for target in json.loads(subprocess.check_output(command)) or []]
    assert {(labels["instance"], labels["__address__"], labels["compose_profile"]) for labels in found} == {
        (name, f"{name}.:8000", *service.get("profiles", ["default"]))
        for name, service in COMPOSE.items()
        if "build" in service
    }


def test_every_alert_has_an_entry_in_the_runbook():
    entries = re.findall(r"^### (Fraudgate\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted({rule["alert"] for rule in rules() if "alert" in rule})


def test_the_dashboards_queries_are_valid_promql():
    as_rules = [{"record": f"panel{at}", "expr": query} for at, query in enumerate(dashboard_queries())]
    Path("rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": as_rules}]}))
    promtool("check", "rules", "rules.yml")


def test_rules_and_dashboard_name_only_metrics_and_label_values_that_the_service_exposes(serve):
    families = list(text_string_to_metric_families(serve().get("/metrics").text))
    samples = [sample for family in families for sample in family.samples]
    # A gauge has no sample until there is something to measure, nor has a counter of rules until there is a rule.
    names = {sample.name for sample in samples} | {
        family.name + "_total" * (family.type == "counter") for family in families if not family.samples
    }
    labels = {label for sample in samples for label in sample.labels.items()}
    queries = " ".join([rule["expr"] for rule in rules()] + dashboard_queries())
    named = set(re.findall(r"\bfraudgate_\w+", queries))
    assert "fraudgate_cost" in named
    assert named - names == set()
    matchers = re.findall(r'\b(route|error|decision|outcome|stage)[=!~]+"([^"]*)"', queries)
    assert {(name, value) for name, values in matchers for value in values.split("|")} - labels == set()


def test_make_up_writes_private_keys_once_and_prints_none():
    first, output = make_up()
    assert len(set(first.values())) == 4
    assert all(len(secret) == 64 and secret not in output for secret in first.values())
    assert ENV.stat().st_mode & 0o777 == 0o600
    assert all(f"${{{name}:-}}" in json.dumps(COMPOSE) for name in first)
    assert make_up()[0] == first


def test_make_up_keeps_what_the_operator_wrote():
    written = "export FRAUDGATE_API_KEYS=mine\nCONTAINER_HASH_KEY = 'old'\nCONTAINER_ADMIN_KEYS= # none yet\nC_FN=50"
    ENV.write_text(written)
    values, _ = make_up()
    assert ENV.read_text().startswith(written)
    assert (values["FRAUDGATE_API_KEYS"], values["CONTAINER_HASH_KEY"], values["C_FN"]) == ("mine", "old", "50")
    assert len(values["CONTAINER_ADMIN_KEYS"]) == 64
    assert "CONTAINER_API_KEYS" not in values
    assert ENV.stat().st_mode & 0o777 == 0o600


def test_neither_the_example_nor_make_up_changes_what_make_serve_does():
    defaults = Settings.load()
    shutil.copy(ROOT / ".env.example", ENV)
    make_up()
    assert Settings.load() == defaults


@pytest.mark.parametrize("name", ["fraudgate", "replica-1", "replica-2"])
def test_compose_passes_real_settings_with_the_services_own_defaults(name, monkeypatch):
    costs = Settings.load().costs
    for variable, value in COMPOSE[name]["environment"].items():
        monkeypatch.setenv(variable, re.sub(r"(?:\$\{\w+:-)+([^}]*)\}+", r"\1", value))
    settings = Settings.load()
    assert settings.costs == costs
    assert all(COMPOSE[name]["environment"][cost].startswith(f"${{{cost}:-") for cost in costs.as_variables())
    assert int(COMPOSE[name]["stop_grace_period"].removesuffix("s")) > settings.drain_seconds + FINISH_SECONDS


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_the_manifests_name_the_image_of_this_version():
    (image,) = read(DEPLOY / "kubernetes/kustomization.yaml")["images"]
    assert image["newTag"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_a_pod_has_real_settings_probes_that_pass_and_time_to_drain(serve, postgres):
    folder = DEPLOY / "kubernetes"
    pod = read(folder / "deployment.yaml")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    secret = postgres.new_ledger() | {"FRAUDGATE_API_KEYS": "scoring", "FRAUDGATE_ADMIN_KEYS": "admin"}
    settings = dict(
        line.split("=") for line in read(folder / "kustomization.yaml")["configMapGenerator"][0]["literals"]
    )
    for entry in container["env"]:
        settings[entry["name"]] = entry.get("value") or secret[entry["valueFrom"]["secretKeyRef"]["key"]]
    service = serve(**settings)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert service.get(container[probe]["httpGet"]["path"], headers={"Host": "pod:8000"}).status_code == 200
    assert pod["terminationGracePeriodSeconds"] > int(settings["FRAUDGATE_DRAIN_SECONDS"]) + FINISH_SECONDS
    assert f"\nUSER {pod['securityContext']['runAsUser']}:" in (ROOT / "Dockerfile").read_text()
