import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sunkit_fibril.data import _fetch

CONTENT = b"a sample"
NAME = "folder/sample.bin"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The upstream copy of the only sample, on a loopback server."""
    upstream = tmp_path / "sample.bin"
    upstream.write_bytes(CONTENT)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(_fetch, "SOURCES", {"folder": f"http://127.0.0.1:{server.server_port}"})
    monkeypatch.setattr(_fetch, "SAMPLES", {NAME: hashlib.sha256(CONTENT).hexdigest()})
    monkeypatch.setattr(_fetch.pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("SUNKIT_FIBRIL_DATA", raising=False)
    yield upstream
    server.shutdown()
    server.server_close()


def test_downloads_once(served):
    assert _fetch.sample_path(NAME).read_bytes() == CONTENT
    served.unlink()
    assert _fetch.sample_path(NAME).read_bytes() == CONTENT


def test_damaged_cache_is_downloaded_again(served):
    _fetch.sample_path(NAME).write_bytes(b"damaged")
    assert _fetch.sample_path(NAME).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["changed", "missing"])
def test_failed_download_leaves_nothing(served, tmp_path, fault):
    served.write_bytes(b"other") if fault == "changed" else served.unlink()
    with pytest.raises(OSError, match=r"(?s)Could not download.*SUNKIT_FIBRIL_DATA"):
        _fetch.sample_path(NAME)
    assert not list((tmp_path / "cache" / "folder").iterdir())


def test_local_folder_is_checked_and_never_written(served, tmp_path, monkeypatch):
    local = tmp_path / "local" / NAME
    local.parent.mkdir(parents=True)
    monkeypatch.setenv("SUNKIT_FIBRIL_DATA", str(tmp_path / "local"))
    with pytest.raises(FileNotFoundError, match="does not exist"):
        _fetch.sample_path(NAME)
    local.write_bytes(b"damaged")
    with pytest.raises(OSError, match="hash"):
        _fetch.sample_path(NAME)
    local.write_bytes(CONTENT)
    assert _fetch.sample_path(NAME) == local


def test_unknown_name(served):
    with pytest.raises(ValueError, match=r"no sample called 'other'.*sample\.bin"):
        _fetch.sample_path("other")


def test_hashes_match_the_real_files(real_data):
    assert [_fetch.sample_path(name) for name in _fetch.SAMPLES] == [real_data / name for name in _fetch.SAMPLES]
