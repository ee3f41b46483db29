"""Whether the fibrils of a whole scan are found once each, and with the right velocities."""

import astropy.units as u
import numpy as np
from scipy.spatial import KDTree

import sunkit_fibril as sf
from benchmarks.harness import Table
from benchmarks.whole_fibrils import Lines, match

_SEEDS = (101, 102, 103)
_KM_S = u.km / u.s
_CASES = {
    "Separate fibrils": {},
    "Side by side around a sunspot": {"layout": "sunspot"},
    "Velocity changes by 20 km/s along each": {"velocity_change": 20 * _KM_S},
    "Four times the noise": {"noise": 0.02},
    "11 wavelengths": {"wavelengths": (6562.8 + np.linspace(-1.25, 1.25, 11)) * u.AA},
    "5 wavelengths": {"wavelengths": (6562.8 + np.array([-0.8, -0.4, 0, 0.4, 0.8])) * u.AA},
    "Crowded canopy": {"layout": "canopy"},
}


def score(scan, tracing) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Return which fibrils were found once, their true and their stated velocity errors, and the false curves."""
    truth, found = Lines.of(scan.points), Lines.of(tracing.points)
    best, covered, own = match(truth, found)
    distance, nearest = KDTree(truth.xy).query(found.xy)
    on = distance <= np.maximum(2, truth.width[nearest] / 2)
    shares = np.zeros((len(best), len(tracing)))
    np.add.at(shares, (truth.owners[nearest[on]], found.owners[on]), 1 / np.bincount(found.owners)[found.owners[on]])
    once = (np.minimum(covered, own) >= 0.7) & ((shares > 0.5).sum(axis=1) == 1)
    errors = (tracing.catalog["velocity"][best] - scan.catalog["velocity"]).to_value(_KM_S)
    return once, errors, tracing.catalog["velocity_error"][best].to_value(_KM_S), int((shares.sum(axis=0) < 0.5).sum())


def against_cloud_fit() -> Table:
    cube = sf.data.fiss_scan()
    catalog = sf.analysis.catalog_with_spectra(sf.trace_scan(cube), fit=sf.fit_cloud(cube))
    measured = np.isfinite(catalog["velocity"])
    both = catalog[measured & (catalog["fit_share"] > 0.3)]
    apart, error = np.abs(both["velocity"] - both["fit_velocity"]).value, both["velocity_error"].value
    row = [len(catalog), f"{measured.mean():.0%}", len(both), float(np.median(apart)), float(np.median(error))]
    note = (
        "The FISS scan. A fibril is compared if the cloud fit covers 30% of it, with the mean of that fit along it. "
        "The two disagree if they are over 3 km/s and three errors apart."
    )
    columns = ["Fibrils", "Measured", "Compared", "Median difference, km/s", "Median error, km/s", "Disagree"]
    return Table(
        "Velocities of fibrils against the cloud fit",
        columns,
        [[*row, f"{np.mean(apart > np.maximum(3, 3 * error)):.0%}"]],
        note,
    )


def run() -> list[Table]:
    rows = []
    for name, options in _CASES.items():
        scans = [sf.data.simulate_fibril_scan(shape=(256, 256), rng=seed, **options) for seed in _SEEDS]
        *lists, false = zip(*(score(scan, sf.trace_scan(scan.cube)) for scan in scans), strict=True)
        once, errors, stated = (np.concatenate(each) for each in lists)
        errors, stated = np.abs(errors[once]), stated[once]
        valid = np.isfinite(errors)
        shares = (once, errors <= 3, ~valid, (errors < stated)[valid])
        rows.append([name, len(once), *(f"{share.mean():.0%}" for share in shares), sum(false)])
    empty = sum(
        len(sf.trace_scan(sf.data.simulate_fibril_scan(shape=(256, 256), count=0, noise=noise, rng=seed).cube))
        for seed in _SEEDS
        for noise in (0.005, 0.02)
    )
    note = (
        "Each row has three scans of 256 x 256 pixels from ``simulate_fibril_scan``, with velocities up to 40 km/s "
        "and, unless it says otherwise, 31 wavelengths. A fibril is found once if one curve covers 70% of it and lies "
        "on it for 70% of its own length, and no other curve lies mostly on it. The next two columns are shares of "
        "those fibrils. A false curve lies mostly on no fibril. The simulated fibrils follow the cloud model, which "
        f"real ones need not. Six scans of the mottled background alone gave {empty} fibrils in all."
    )
    columns = ["Scan", "Fibrils", "Found once", "Within 3 km/s", "No velocity", "Within one error", "False curves"]
    return [Table("Tracing a whole scan", columns, rows, note), against_cloud_fit()]
