"""A model that cannot be used gives one clear error. The hub here is a stand-in on the loopback address."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from probeclaims.harness import InputError, ModelError, load_model

import tiny

REFUSALS = {"gated": (403, "GatedRepo"), "unknown": (404, "RepoNotFound"), "moved": (404, "RevisionNotFound")}
REFUSALS |= {"throttled": (429, ""), "down": (503, "")}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next((refusal for name, refusal in REFUSALS.items() if name in self.path), (404, ""))
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield
    server.shutdown()
    server.server_close()


def assert_one_error(project, options, message):
    tiny.import_claims(project.path)
    result = project.runpytest_subprocess(*options)
    output = str(result.stdout) + str(result.stderr)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert output.count(message) == 1
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model=lab/unknown"], "lab/unknown: there is no such folder or hub model"),
        (["--model=lab/unknown", "-n", "2"], "lab/unknown: there is no such folder or hub model"),
        (["--model=lab/gated"], "lab/gated: it is gated"),
        (["--model=lab/moved@v9"], "lab/moved: it has no revision 'v9'"),
        (["--model=lab/throttled"], "(HTTP 429). Retry in a few minutes"),
        (["--model=lab/down"], "(HTTP 503). Retry in a few minutes"),
        (["--model=./nowhere"], "./nowhere: there is no such folder"),
    ],
)
def test_a_model_that_cannot_be_fetched(project, hub, options, message):
    assert_one_error(project, options, message)


def test_no_network(project, hub, monkeypatch):
    with socket.socket() as deaf:  # Bound but not listening, so connections to it are refused.
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert_one_error(project, ["--model=lab/model"], "the hub cannot be reached")


def test_a_masked_language_model(project, tmp_path):
    folder = tiny.save(tmp_path / "bert", "bert", auto="AutoModelForMaskedLM")
    assert_one_error(project, [f"--model={folder}"], "bert: it is not a causal language model")


@pytest.mark.parametrize(
    ("family", "auto", "settings"),
    [("t5", "AutoModelForSeq2SeqLM", {"d_ff": 8}), ("llama", "AutoModelForSequenceClassification", {})],
)
def test_other_kinds_of_model(tmp_path, family, auto, settings):
    with pytest.raises(ModelError, match="not a causal language model"):
        load_model(tiny.save(tmp_path, family, auto=auto, **settings), device="cpu")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "Pickled weights are never loaded"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "could not be loaded"),
        (lambda f: [path.unlink() for path in f.glob("tokenizer*")], "tokenizer"),
    ],
)
def test_an_incomplete_folder(tmp_path, damage, message):
    damage(tiny.save(tmp_path, "gpt2"))
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path, device="cpu")


def test_a_device_that_is_not_there(llama_folder):
    with pytest.raises(InputError, match="'cuda:99' is not present"):
        load_model(llama_folder, device="cuda:99")
