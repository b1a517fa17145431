import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

from probeclaims.harness import load_model

import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

# pytester moves the home folder, and the hub's cache must not move with it.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests share its costly fixtures, so one worker takes them all."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group(re.sub("monitor|transcripts", "detector", item.path.stem)))


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """The tests never read or write the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBECLAIMS_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def _few_detector_prompts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("probeclaims.harness.detector.detector.shipped_splits", tiny.few_detector_prompts)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBECLAIMS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("models") / "tiny-llama", "llama", template=tiny.CHAT_TEMPLATE)


@pytest.fixture(scope="session")
def llama(llama_folder, cache):
    return load_model(llama_folder, device="cpu")


@pytest.fixture(scope="session")
def outside_data():
    if "PROBECLAIMS_OUTSIDE_DATA" not in os.environ:
        pytest.skip("PROBECLAIMS_OUTSIDE_DATA is not set")
    return Path(os.environ["PROBECLAIMS_OUTSIDE_DATA"])


@pytest.fixture
def project(pytester):
    """An empty project that loads the plugin. Run it in a subprocess: numpy cannot be imported twice."""
    tiny.make_project(pytester.path)
    return pytester


@pytest.fixture(scope="session")
def saved_detector(tmp_path_factory, llama_folder, cache):
    folder = tmp_path_factory.mktemp("detector")
    tiny.cli("train", "--model", llama_folder, "--out", folder, "--reply-tokens", 3, "--device", "cpu")
    return folder
