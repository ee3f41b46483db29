import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import HealthCheck, settings

import sunkit_fibril as sf
from sunkit_fibril.data.simulate.full_disk import gong_cards

# The manual is a check of its own: pytest tests/manual.
collect_ignore = ["manual"]

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=20,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in getattr(item, "fixturenames", ()):
            item.add_marker("real_data")


def pytest_terminal_summary(terminalreporter):
    """Count the tests on real observations, in a line that .ci/run reads."""
    passed, skipped = (
        sum("real_data" in report.keywords for report in terminalreporter.stats.get(outcome, []))
        for outcome in ("passed", "skipped")
    )
    terminalreporter.write_line(f"Tests on real observations: {passed} passed, {skipped} skipped")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real observations."""
    folder = os.environ.get("SUNKIT_FIBRIL_DATA")
    if not folder:
        pytest.skip("set SUNKIT_FIBRIL_DATA to the folder of real observations")
    return Path(folder)


@pytest.fixture
def archive(monkeypatch):
    """A loopback server with the archives' layout, which is all that Fido can reach."""
    from sunpy.net import Fido

    clients = (sf.net.GONGHalphaClient, sf.net.KSOHalphaClient)
    state = SimpleNamespace(files={}, links=[], broken={}, cut=set(), asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.asked.append(self.path)
            names = [path.removeprefix(self.path) for path in state.files if path.startswith(self.path)]
            listing = "".join(f'<a href="{name}">{name}</a>' for name in [*names, *state.links])
            body = state.files.get(self.path, f"<html>{listing}<a>no target</a></html>".encode())
            self.send_response(state.broken.get(self.path, 200 if names else 404))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            self.wfile.write(body[: len(body) // 2] if self.path in state.cut else body)

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
    thread.start()
    for client in clients:
        path = client.pattern.split("/", 3)[3]
        monkeypatch.setattr(client, "pattern", f"http://127.0.0.1:{server.server_port}/{path}")
    monkeypatch.setattr(Fido, "registry", {client: Fido.registry[client] for client in clients})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    yield state
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.fixture
def gong_file(tmp_path):
    """Write a square array as GONG does. The limb's radius is 900/2048 of its side, and 945.5 arcsec."""

    def write(data, name="20200606180000Bh.fits.fz", **cards):
        header = fits.Header(gong_cards(len(data)) | cards)
        header.comments["WAVELNTH"] = "[A] wavelength"
        fits.HDUList(
            [fits.PrimaryHDU(), fits.CompImageHDU(data, header, quantize_level=0, compression_type="GZIP_1")]
        ).writeto(tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def kso_file(tmp_path):
    """Write a square array as KSO does, with the disk of `gong_file` and north ``angle`` degrees left of up."""

    def write(data, name="kanz_halph_fi_20200606_180000.fts.gz", *, angle=26.0, **cards):
        disk = gong_cards(len(data))
        step, centre = disk["SOLAR-R"] / disk["RADIUS"], disk["CRPIX1"]
        header = fits.Header({"OBSVTRY": "Kanzelhoehe Observatory", "TELESCOP": "KHPI", "INSTRUME": "HA2"})
        header["WAVELNTH"] = (6562.8, "[ANG], FWHM=0.7 [ANG]")
        header.update({"DATE-OBS": disk["DATE-OBS"], "BUNIT": "CCD COUNTS", "ANGLE": angle, "CROTA1": -angle})
        header.update(SOLAR_R=disk["RADIUS"], RSUN_ARC=disk["SOLAR-R"], CTYPE1="SOLAR_X", CTYPE2="SOLAR_Y")
        for axis in "12":
            header.update({f"CUNIT{axis}": "arcsec", f"CDELT{axis}": step, f"CRPIX{axis}": centre, f"CRVAL{axis}": 0.0})
        header.update(cards)
        fits.writeto(tmp_path / name, np.asarray(data), header)
        return tmp_path / name

    return write


@pytest.fixture
def write_frame(tmp_path):
    """A function that saves a small simulated image under ``tmp_path``."""

    def write(name, seed=0):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        sf.data.simulate_fibrils(shape=(96, 96), rng=seed).image.save(path, overwrite=True)
        return path

    return write


@pytest.fixture
def write_scan(tmp_path):
    """A function that saves a small simulated scan under ``tmp_path``."""

    def write(name, seed=0, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        cube = sf.data.simulate_scan(shape=(32, 32), rng=seed, **options).cube
        fits.writeto(path, cube.data, cube.wcs.to_header(), overwrite=True)
        return path

    return write


@pytest.fixture
def disk():
    """A noisy Sun, 256 pixels square, whose limb has the radius of 112 pixels that `gong_file` states."""
    y, x = np.indices((256, 256)) - 127
    mu_squared = 1 - (x**2 + y**2) / 112**2
    image = np.where(mu_squared > 0, 1800 + 1400 * np.sqrt(np.abs(mu_squared)), 100)
    return (image + np.random.default_rng(0).normal(0, 20, image.shape)).astype(np.int16)


@pytest.fixture
def cards():
    """A complete standard header."""
    return {
        **{"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN", "CUNIT1": "arcsec", "CUNIT2": "arcsec"},
        **{"CDELT1": 0.5, "CDELT2": 0.5, "CRPIX1": 10.0, "CRPIX2": 12.0, "CRVAL1": -300.0, "CRVAL2": 200.0},
        **{"DATE-OBS": "2020-09-01T10:00:00", "HGLN_OBS": 0.0, "HGLT_OBS": 7.2, "DSUN_OBS": 1.51e11},
        "RSUN_REF": 6.96e8,
    }
