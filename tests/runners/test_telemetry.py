import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from stepseal import BadInput, Refusal
from stepseal.runners.telemetry import Payload, Telemetry

ENDPOINT = "https://stats.invalid/v1"


@pytest.fixture
def granted(tmp_path):
    telemetry = Telemetry(tmp_path, {})
    telemetry.grant(ENDPOINT)
    return telemetry


def never(*_):
    pytest.fail("something was sent")


def test_a_variable_can_only_turn_it_off(tmp_path, granted):
    assert Telemetry(tmp_path / "new", {"STEPSEAL_TELEMETRY": "1"}).stamp({}) is None
    for switch in [
        {"STEPSEAL_TELEMETRY": "0"},
        {"STEPSEAL_TELEMETRY": "no"},
        {"DO_NOT_TRACK": "1"},
    ]:
        assert Telemetry(tmp_path, switch).send(granted.stamp({}), never) is False


def test_revoking_erases_the_id_and_waits_for_a_send(tmp_path, granted):
    payload, order = granted.stamp({"step": 2}), []
    revoker = threading.Thread(target=lambda: order.append(granted.revoke()))

    def transport(endpoint, body):
        revoker.start()
        revoker.join(0.2)
        order.append((endpoint, json.loads(body)["counts"]))

    assert granted.send(payload, transport)
    revoker.join()
    assert order == [(ENDPOINT, {"step": 2}), True]
    assert not any(payload.install_id in file.read_text() for file in tmp_path.iterdir())
    assert granted.send(payload, never) is False


def test_another_endpoint_gets_another_id(granted):
    payload = granted.stamp({})
    granted.grant(ENDPOINT)
    assert granted.stamp({}) == payload
    granted.grant("https://other.invalid/")
    assert granted.send(payload, never) is False


@pytest.mark.parametrize("counts", [{"/home/ada": 1}, {"step": "many"}, {"step": True}])
def test_payloads_hold_only_counts(granted, counts):
    with pytest.raises(BadInput, match="only counts"):
        granted.stamp(counts)


def test_no_text_travels_as_the_system(granted):
    assert granted.send(Payload(granted.stamp({}).install_id, "/home/ada", {}), never) is False


def test_a_record_edited_to_plain_http_is_no_consent(tmp_path, granted):
    record = tmp_path / "telemetry.json"
    assert record.stat().st_mode & 0o077 == 0
    record.write_text(record.read_text().replace("https", "http"))
    assert granted.stamp({}) is None


@pytest.mark.needs("openssl")
def test_it_posts_over_tls_that_it_trusts_and_follows_no_redirect(tmp_path, granted, monkeypatch):
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout k.pem -out c.pem -subj /CN=local"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True
    )
    received, statuses = [], [204, 307]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "c.pem", tmp_path / "k.pem")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            granted.grant(f"https://127.0.0.1:{server.server_port}/")
            with pytest.raises(Refusal, match="CERTIFICATE_VERIFY_FAILED"):
                granted.send(granted.stamp({}))
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "c.pem"))
            assert granted.send(granted.stamp({"step": 3}))
            with pytest.raises(Refusal, match="307"):
                granted.send(granted.stamp({}))
        finally:
            server.shutdown()
    assert [payload["counts"] for payload in received] == [{"step": 3}, {}]
