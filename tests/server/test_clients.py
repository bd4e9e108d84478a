"""The usual HTTP clients as they come, over HTTP and HTTPS, and the life of a certificate."""

import json
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography import x509

from certificates import TLS, issue
from harness import Service, environment, eventually, run
from traffic import Traffic

JAVA = """
import java.net.URI;
import java.net.http.*;

class Score {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(arguments[0])).header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofString(arguments[1])).build();
        client.send(request, HttpResponse.BodyHandlers.ofString());
        System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""
NODE = "fetch(process.argv[1], {method: 'POST', body: process.argv[2]}).then(r => r.text()).then(console.log)"
PYTHON = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())"


def command_for(client, url, body, certificate):
    """Each is told only whom to trust."""
    if client == "java":
        Path("Score.java").write_text(JAVA)
        trust = ["-keystore", "trusted", "-storepass", "public", "-file", certificate, "-noprompt"]
        subprocess.run(["keytool", "-importcert", *trust], check=True, capture_output=True)
        trust = ["-Djavax.net.ssl.trustStore=trusted", "-Djavax.net.ssl.trustStorePassword=public"]
        return ["java", *trust, "Score.java", url, body]
    if client.startswith("curl"):
        return [*client.split(), "--silent", "--show-error", "--data", body, url]
    return ["node", "-e", NODE, url, body] if client == "node" else [sys.executable, "-c", PYTHON, url, body]


@pytest.fixture(scope="module", params=["http", "https"])
def address(request, tmp_path_factory):
    issue(folder := tmp_path_factory.mktemp("clients"))
    with Service(folder, **(TLS if request.param == "https" else {})) as service:
        yield f"{request.param}://localhost:{service.port}", folder / "cert.pem"


@pytest.mark.parametrize("client", ["java", "node", "python", "curl", "curl --http2"])
def test_each_client_scores_with_its_default_settings(address, client, ulb_examples):
    assert client == "python" or shutil.which(client.split()[0]), f"The tests need {client}. See .ci/run."
    (base, certificate), body = address, json.dumps(ulb_examples["fraudulent"] | {"transaction_id": client})
    trust = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], certificate)
    command = command_for(client, f"{base}/score", body, certificate)
    done = subprocess.run(command, env=environment(no_proxy="*", **trust), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout)
    assert (reply["transaction_id"], reply["decision"]) == (client, "decline")


def unchecked():
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def serials(service):
    found = set()
    for _ in range(10):
        with unchecked().wrap_socket(socket.create_connection(("127.0.0.1", service.port), timeout=30)) as connection:
            found.add(x509.load_der_x509_certificate(connection.getpeercert(binary_form=True)).serial_number)
    return found


def test_a_renewed_certificate_is_taken_up_on_sighup_and_a_broken_one_never(serve, tmp_path, ulb_examples):
    first = issue(tmp_path)
    service = serve("--workers", 2, FRAUDGATE_DEADLINE_MS=30_000, **TLS)
    assert serials(service) == {first}
    with Traffic([service.port], ulb_examples["legitimate"], tls=unchecked()) as traffic:
        traffic.wait_for(20)
        second = issue(tmp_path)
        assert service.reload()["event"] == "reloaded"
        assert serials(service) == {second}
        traffic.wait_for(20)
    assert not traffic.failures

    key = Path("key.pem").read_bytes()
    issue(tmp_path)
    Path("key.pem").write_bytes(key)
    assert "FRAUDGATE_TLS_KEY" in service.reload()["message"]
    for worker in service.workers():
        worker.kill()
    eventually(lambda: len(service.events("worker_died")) == 2)
    assert serials(service) == {second}


def test_a_chain_with_an_expired_link_is_refused(tmp_path):
    issue(tmp_path, days=-1)
    expired = Path("cert.pem").read_bytes()
    issue(tmp_path)
    Path("cert.pem").write_bytes(Path("cert.pem").read_bytes() + expired)
    assert "expired" in run("serve", "--port", 0, cwd=tmp_path, fails=True, **TLS)


def test_https_cannot_be_turned_off_by_a_reload_and_answers_nothing_in_plain(serve, tmp_path, ulb_examples):
    issue(tmp_path)
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in TLS.items()))
    service = serve()
    Path(".env").unlink()
    assert "restart" in service.reload()["message"]
    own_page = {"Origin": f"https://127.0.0.1:{service.port}"}
    assert service.post("/score", json=ulb_examples["legitimate"], headers=own_page).status_code == 200
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert not plain.recv(99).startswith(b"HTTP")


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({}, {"FRAUDGATE_TLS_KEY": ""}, "Set both"),
        ({}, {"FRAUDGATE_TLS_KEY": "-----BEGIN s3cret"}, "FRAUDGATE_TLS_KEY must name"),
        ({}, {"FRAUDGATE_TLS_CERT": "key.pem"}, "holds no certificate"),
        ({"days": -1}, {}, "expired"),
        ({"age": -2}, {}, "not valid yet"),
        ({"passphrase": b"s3cret"}, {}, "passphrase"),
    ],
)
def test_a_certificate_that_cannot_work_stops_start_up_with_the_cause(tmp_path, options, settings, message):
    issue(tmp_path, **options)
    said = run("serve", "--port", 0, cwd=tmp_path, fails=True, **TLS | settings)
    assert message in said
    assert "s3cret" not in said
