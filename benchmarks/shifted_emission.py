"""Whether a line fit with status 0 is right where a second component is shifted against the line, as in flares."""

import warnings
from itertools import product

import astropy.units as u
import numpy as np
from scipy.special import voigt_profile

import sunkit_fibril as sf
from benchmarks.harness import Table

C = 299_792.458
_IBIS = np.array([0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.45, 0.6, 0.75, 0.95, 1.15])
# The rest wavelength, the offsets, the line's sigma and its Lorentzian half width, all in Angstrom.
GRIDS = {
    "Gaussian, 41 points": (6562.8, np.linspace(-2, 2, 41), 0.45, 0.0),
    "Gaussian, 17 points": (6562.8, np.linspace(-1.5, 1.5, 17), 0.45, 0.0),
    "Voigt, 23 uneven points": (8542.1, np.union1d(-_IBIS, _IBIS), 0.2, 0.12),
}


def ribbon_scan(grid, height, ratio, shift, rng):
    """Return a scan with a second component in a sixth of it. Its sigma and its shift are in sigmas of the line."""
    rest, x, sigma, gamma = grid
    line = voigt_profile(x, sigma, gamma) / voigt_profile(0, sigma, gamma)
    sigma += gamma / 2
    ribbon = np.indices((36, 24))[0] < 6
    second = height * np.exp(-0.5 * ((x / sigma - shift) / ratio) ** 2)
    data = rng.normal((1 - 0.8 * line)[:, None, None] + second[:, None, None] * ribbon, 0.01)
    return sf.make_cube(data, (rest + x) * u.AA, scale=0.1 * u.arcsec, rest_wavelength=rest * u.AA), ribbon


def shares(cube, ribbon, model):
    """Return the shares of the ribbon that are good, good but wrong, and given a core, and the good share elsewhere."""
    with warnings.catch_warnings(action="ignore", category=sf.SunkitFibrilWarning):
        fit = sf.fit_line(cube, model=model)
    good, wrong = fit.status.data == 0, np.abs(fit.velocity.data) > np.maximum(3, 3 * fit.velocity_error.data)
    cores = fit.components.data[ribbon] == 2 if model == "reversal" else 0
    return np.mean(good[ribbon]), np.mean(wrong[ribbon]), np.mean(cores), np.mean(good[~ribbon])


def run() -> list[Table]:
    rng, emission, absorbers = np.random.default_rng(0), [], []
    for name, grid in GRIDS.items():
        for rows, heights, shifts in (
            (emission, (0.25, 0.5, 0.8, 1.5), (-1.07, -0.5, 0, 0.25, 0.75)),
            (absorbers, (-0.15, -0.4), (-1.95, 1.5)),
        ):
            scans = [ribbon_scan(grid, *case, rng) for case in product(heights, (0.44, 0.67), shifts)]
            for model in ("gaussian", "voigt", "reversal"):
                means = np.mean([shares(*scan, model) for scan in scans], axis=0)
                rows.append([name, model, *(f"{share:.1%}" for share in means)])
    columns = ["Scan", "Model", "Good", "Good but wrong", "Given a core", "Good outside"]
    note = (
        "An absorption line at rest has a depth of 0.8 and noise of 0.01. A sixth of each field also has an emission "
        "with a height of 0.25 to 1.5, 0.44 or 0.67 of the line's width, and a shift of up to 1.07 of the line's "
        "sigma (22 km/s in the Gaussian line). The first three columns are shares of those pixels. A wrong velocity "
        "is over 3 km/s and three errors from rest. The last column is a share of the other pixels."
    )
    second = "The same, but for a second absorber with a depth of 0.15 or 0.4, at -1.95 or 1.5 sigma (-40 or 31 km/s)."
    return [
        Table("Line fits with shifted emission", columns, emission, note),
        Table("Line fits with a second absorber", columns, absorbers, second),
    ]
