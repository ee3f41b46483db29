import numpy as np
import pytest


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
