import hashlib
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from engine.backends import CPU_BACKENDS
from engine.support import hub

ROOT = Path(__file__).parents[2]
WATCHED_RUN = """
import os, runpy, sys
def watch(event, arguments):
    if event.startswith(("socket.", "urllib.")) or event in ("os.fork", "subprocess.Popen"):
        print("network:", event, file=sys.stderr)
sys.addaudithook(watch)
runpy.run_module("engine.run", run_name="__main__")
"""


def run_as_a_new_user(home, prefix, backend):
    """Libraries keep quiet in CI, or after an opt-out, so the run gets a bare environment."""
    (home / "home").mkdir()
    environment = {"HOME": str(home / "home"), "PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", WATCHED_RUN, "--domain", "smile", "--backend", backend]
    command += ["--face-detector", "cascade"]
    return subprocess.run(
        prefix + command,
        cwd=home,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_a_run_uses_no_network_and_leaves_no_identifier(tmp_path, backend):
    assert "network:" not in run_as_a_new_user(tmp_path, [], backend).stderr
    files = {path for path in (tmp_path / "home").rglob("*") if path.is_file()}
    assert files == set(tmp_path.glob("home/.cache/dmit/openvino/*.blob"))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace to see native libraries")
@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_no_native_library_opens_a_socket(tmp_path, backend):
    trace = ["strace", "-f", "-e", "trace=socket,execve", "-o", "calls"]
    run_as_a_new_user(tmp_path, trace, backend)
    calls = (tmp_path / "calls").read_text()
    assert "execve(" in calls and "AF_INET" not in calls


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """A hub on this machine that answers every request with the same bytes."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"weights")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield seen
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_damaged(requests):
    file = "maker/model", "a.onnx", hashlib.sha256(b"weights").hexdigest()
    path = hub.fetch(*file)
    assert hub.fetch(*file) == path
    assert requests == ["/maker/model/resolve/main/a.onnx"]
    path.write_bytes(b"wei")
    assert hub.fetch(*file).read_bytes() == b"weights"


def test_without_yunet_the_cascade_is_announced(requests, cli, tmp_path):
    assert cli("--domain", "smile")[0] == 0
    assert requests == [
        "/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx"
    ]
    assert "downloading face_detection_yunet" in cli.stderr
    (line,) = [line for line in cli.stderr.splitlines() if "cascade" in line]
    assert "wrong checksum" in line
    assert {path.suffix for path in (tmp_path / "cache").rglob("*.*")} <= {".blob"}
