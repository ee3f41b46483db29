"""Whatever happens to a file, it opens or gives a one-line error that names it, in little memory."""

import gzip
import sys
import tracemalloc

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

import sunkit_fibril as sf

WAVELENGTHS = [6562.0, 6562.5, 6563.0]
DATA = np.arange(3 * 6 * 8, dtype="<i2").reshape(3, 6, 8)


@pytest.mark.filterwarnings("ignore::sunkit_fibril.SunkitFibrilWarning")
@pytest.mark.parametrize("kind", ["FITS", "gzip", "tiled", "La Palma", "spectfile", "list", "FISS _c", "FISS _p"])
def test_damaged_files(kind, tmp_path, cards, la_palma_file, idl_file, fiss_pair):
    if kind == "La Palma" and sys.platform == "win32":
        pytest.skip("Windows cannot rewrite a file that is mapped into memory")
    header = fits.Header(cards | {"CTYPE3": "WAVE", "CUNIT3": "nm", "CRVAL3": 656.2, "CDELT3": 0.05, "CRPIX3": 1})
    path = victim = tmp_path / "c.fits"
    options = {}
    if kind.startswith("FISS"):
        path, victim = fiss_pair, fiss_pair if kind.endswith("c") else tmp_path / "FISS_1_B1_p.fts"
    elif kind in ("La Palma", "spectfile", "list"):
        path, listed = la_palma_file(DATA[None, None]), idl_file("spect_pos", WAVELENGTHS)
        if kind == "list":
            listed.write_text(f"# wavelength [A]\n{WAVELENGTHS}")
        victim, options = path if kind == "La Palma" else listed, {"wavelengths": listed, "scale": 0.1 * u.arcsec}
    else:
        hdus = (
            [fits.PrimaryHDU(), fits.CompImageHDU(DATA, header)] if kind == "tiled" else fits.PrimaryHDU(DATA, header)
        )
        fits.HDUList(hdus).writeto(path)
        if kind == "gzip":
            path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    whole = victim.read_bytes()
    places = st.sampled_from([place for place, byte in enumerate(whole) if len(whole) < 200 or byte not in b" \0"])
    sf.read_cube(path, **options)

    @settings(max_examples=25)
    @given(places, st.one_of(st.none(), st.binary(min_size=1, max_size=4), st.sampled_from([b"-", b"0", b"9", b"'"])))
    def check(place, noise):
        victim.write_bytes(whole[:place] + (b"" if noise is None else noise + whole[place + len(noise) :]))
        message = ""
        tracemalloc.start()
        try:
            cube = sf.read_cube(path, **options)
            assert kind != "gzip" or np.array_equal(cube.data, DATA)
        except (OSError, ValueError) as error:
            message = str(error)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        # SciPy reserves addresses for a length that an IDL file states, but touches only what the file holds.
        assert peak < 2e7 or kind == "spectfile"
        assert "\n" not in message
        assert not message or tmp_path.name in message or kind in ("spectfile", "list")

    check()
