"""Speed and accuracy of line fits and of the model-free measures."""

import contextlib
import importlib.util
import tempfile
import time
import warnings
from functools import partial

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.modeling import fitting, models
from scipy.optimize import curve_fit, least_squares
from scipy.special import voigt_profile

import sunkit_fibril as sf
from benchmarks.harness import Table, best_time, cold_run, elapsed, real_data
from sunkit_fibril._utils.threads import limit_threads, thread_count
from sunkit_fibril._world.cube.spectra import unpack_cube

C = 299_792.458
SCALE = 0.1 * u.arcsec / u.pix
PEER_PIXELS = 1000
CRISP = np.array([-1.5, -1, -0.8, -0.6, -0.3, -0.15, 0, 0.15, 0.3, 0.6, 0.8, 1, 1.5])


def profile(x, level, slope, height, centre, sigma):
    return level + slope * x + height * np.exp(-0.5 * ((x - centre) / sigma) ** 2)


def scipy_centres(x: np.ndarray, spectra: np.ndarray, **options: float) -> np.ndarray:
    # Finite differences fail at a start that is all but zero.
    starts = ((y.max(), 0, -np.ptp(y), x[y.argmin()] + 0.01, 0.4) for y in spectra)
    return np.array(
        [curve_fit(profile, x, y, start, **options)[0][3] for y, start in zip(spectra, starts, strict=True)]
    )


def astropy_fit(x: np.ndarray, spectra: np.ndarray) -> None:
    model = models.Linear1D(0, 1000) + models.Gaussian1D(-600, 0, 0.4)
    with warnings.catch_warnings(action="ignore"):
        fitting.parallel_fit_dask(
            model=model, fitter=fitting.LMLSQFitter(), data=spectra, fitting_axes=1, world=(x,), scheduler="synchronous"
        )


def speed() -> Table:
    cube = sf.data.simulate_scan(shape=(700, 350)).cube
    pixels = 700 * 350
    x = np.linspace(-1.5, 1.5, 17)
    sample = cube.data.reshape(17, -1).T[:: pixels // PEER_PIXELS].astype(float)
    scaled = pixels / len(sample)
    times = {f"``fit_line``, {thread_count()} threads": best_time(lambda: sf.fit_line(cube))}
    with limit_threads(1):
        times["``fit_line``, one thread"] = best_time(lambda: sf.fit_line(cube))
    times[f"``measure_line``, {thread_count()} threads"] = best_time(lambda: sf.measure_line(cube))
    times["Loop over ``scipy.optimize.curve_fit``"] = loop = scaled * best_time(
        lambda: scipy_centres(x, sample), repeat=2
    )
    astropy_fit(x, sample[:2])
    times["``astropy.modeling.fitting.parallel_fit_dask``, one thread"] = scaled * elapsed(
        lambda: astropy_fit(x, sample)
    )
    rows = [[name, seconds, 1e6 * seconds / pixels, loop / seconds] for name, seconds in times.items()]
    note = (
        "A simulated 17 x 700 x 350 scan. Our times run from the cube to the Maps, errors included; the peers fit "
        f"plain arrays, and their times are scaled from {len(sample):,} pixels."
    )
    return Table("Speed of line fits", ["Method", "Seconds", "µs a pixel", "Times SciPy's speed"], rows, note)


def voigt(x, level, slope, height, centre, sigma, gamma):
    return level + slope * x + height * voigt_profile(x - centre, abs(sigma), abs(gamma))


def reversed_voigt(x, *values):
    return voigt(x, *values[:6]) + profile(x, 0, 0, *values[6:])


def speed_of_other_models() -> Table:
    x, rng, rows = np.linspace(-2, 2, 41), np.random.default_rng(0), []
    cases = {
        "voigt": (voigt, (1, 0, -0.9, 0, 0.35, 0.15)),
        "reversal": (reversed_voigt, (1, 0, -0.9, 0, 0.35, 0.15, 0.6, 0.1, 0.2)),
    }
    for model, (function, truth) in cases.items():
        data = rng.normal(function(x, *truth)[:, None, None], 0.01, (41, 200, 200)).astype(np.float32)
        cube, start = sf.make_cube(data, (6562.8 + x) * u.AA, scale=SCALE), 0.8 * np.array(truth) + 0.02
        fit = partial(sf.fit_line, cube, model=model, window="all")
        ours = best_time(fit) / data[0].size
        with limit_threads(1):
            alone = best_time(fit, repeat=2, warm_up=False) / data[0].size
        began = time.perf_counter()
        for spectrum in data[:, 0].T:
            curve_fit(function, x, spectrum, start, maxfev=100_000)
        theirs = (time.perf_counter() - began) / data.shape[2]
        rows.append([model, 1e6 * ours, theirs / ours, theirs / alone])
    note = (
        "40,000 spectra of 41 wavelengths. For the reversal model all have a core. SciPy is a loop over ``curve_fit``."
    )
    return Table(
        "Speed of Voigt and reversal fits", ["Model", "µs a pixel", "Times SciPy's speed", "On one thread"], rows, note
    )


def first_calls() -> Table:
    code = """
        import time
        import sunkit_fibril as sf
        cube = sf.data.simulate_scan(shape=(700, 350)).cube
        for function in (sf.fit_line, sf.measure_line):
            start = time.perf_counter()
            function(cube)
            print(time.perf_counter() - start)
    """
    with tempfile.TemporaryDirectory() as cache:
        runs = [cold_run(code, env={"NUMBA_CACHE_DIR": cache}) for _ in range(2)]
    names = ["First after installing (compiles)", "Any later process (cached)"]
    rows = [[name, *map(float, run.output.split()), run.seconds] for name, run in zip(names, runs, strict=True)]
    columns = ["Process", "``fit_line``, s", "Then ``measure_line``, s", "Whole process, s"]
    return Table("First line fit in a process", columns, rows, "The same scan. The whole process includes all imports.")


def against_scipy() -> Table:
    cube = sf.data.fiss_scan()
    fit, wavelengths = sf.fit_line(cube), unpack_cube(cube).wavelengths
    inside = (wavelengths >= fit.window[0].value) & (wavelengths <= fit.window[1].value)
    rest, spectra = fit.rest_wavelength.value, cube.data[inside].reshape(inside.sum(), -1).T.astype(float)
    optimum = scipy_centres(wavelengths[inside] - rest, spectra, ftol=1e-12, xtol=1e-12) / rest * C
    difference = np.abs(fit.velocity.data.ravel() - optimum)
    row = [
        f"{len(spectra):,}",
        int(np.isnan(difference).sum()),
        f"{np.mean(difference < 0.01):.3%}",
        np.nanmax(difference),
    ]
    note = "The FISS scan in its default window. A flagged pixel counts as a miss."
    columns = ["Pixels", "Flagged", "Within 0.01 km/s", "Largest difference, km/s"]
    return Table("Line fits against SciPy's optimum", columns, [row], note)


def errors() -> Table:
    rows = []
    for sampling, offsets in (("17 even", np.linspace(-1.5, 1.5, 17)), ("13 uneven", CRISP)):
        wavelengths = (6562.8 + offsets) * u.AA
        for noise, stated in ((0.01, False), (0.03, False), (0.01, True)):
            scan = sf.data.simulate_scan(wavelengths=wavelengths, noise=noise, rng=7)
            options = {"uncertainty": 1000 * noise if stated else None, "rest_wavelength": 6562.8 * u.AA}
            fit = sf.fit_line(sf.make_cube(scan.cube.data, wavelengths, scale=SCALE, **options))
            row = [
                sampling,
                f"{noise:.0%}",
                "uncertainty" if stated else "residuals",
                f"{np.mean(fit.status.data == 0):.1%}",
            ]
            for name in ("depth", "width", "velocity"):
                pull = (getattr(fit, name).data - getattr(scan, name).data) / getattr(fit, f"{name}_error").data
                row.append(f"{np.nanstd(pull):.3f} ({np.nanmean(pull):+.3f})")
            rows.append(row)
    note = (
        "The scatter (and the mean) of fitted less true values, in units of each pixel's reported error, on 40,000 "
        "simulated spectra. The noise is a share of the quiet Sun's background; the umbra's is a third of that."
    )
    columns = ["Wavelengths", "Noise", "Errors from", "Good", "Depth", "Width", "Velocity"]
    return Table("Errors of line fits", columns, rows, note)


def ibis() -> Table:
    cube, folder = sf.data.ibis_scan(), real_data() / "ibis"
    kinds, published = (fits.getdata(folder / "ibis8542_results.fits", name) for name in ("CLASSIFICATIONS", "VLOSQ"))
    velocities = {
        "``fit_line``": sf.fit_line(cube).velocity,
        "``core_velocity``": sf.measure_line(cube).core_velocity,
        "Voigt model": sf.fit_line(cube, model="voigt").velocity,
        "Reversal model": sf.fit_line(cube, model="reversal").velocity,
    }
    rows = []
    for name, smap in velocities.items():
        good, distance = np.isfinite(smap.data), np.abs(smap.data - published)
        shares = [good[kinds == 0], good[kinds == 1], good[kinds > 1], distance[good] > 3, distance[kinds > 1] < 2]
        rows.append([name, *(f"{share.mean():.1%}" for share in shares)])
    columns = ["Velocity", "Good: plain", "Good: flat core", "Good: emission", "Good but wrong", "Emission, right"]
    note = (
        "The IBIS Ca II 8542 scan of an umbra that comes with MCALF, against the absorption velocities of its Voigt "
        "fits. MCALF classes 1,233 profiles as plain, 185 as having a flat core and 1,582 as having emission. Wrong is "
        "over 3 km/s off, as a share of the good pixels. Right is within 2 km/s, as a share of all the profiles with "
        "emission. The rules for reversed cores and the priors of the model were chosen on this scan."
    )
    return Table("Line fits against published velocities", columns, rows, note)


def reversal_speed() -> Table:
    cube = sf.data.ibis_scan()
    with limit_threads(1):
        times = {"Reversal model": best_time(lambda: sf.fit_line(cube, model="reversal")) / cube.data[0].size}
    if importlib.util.find_spec("mcalf"):
        from mcalf.models import IBIS8542Model

        kinds = fits.getdata(real_data() / "ibis" / "ibis8542_results.fits", "CLASSIFICATIONS")[5::10, 5::10]
        spectra = cube.data[:, 5::10, 5::10].astype(float)
        model = IBIS8542Model(original_wavelengths=unpack_cube(cube).wavelengths, stationary_line_core=8542.099145)
        model.load_array(spectra, names=["wavelength", "row", "column"])
        model.load_background(spectra[[1, -2]].mean(axis=0), names=["row", "column"])
        place = {"row": range(kinds.shape[0]), "column": range(kinds.shape[1]), "classifications": kinds.astype(int)}
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
            times["MCALF"] = elapsed(lambda: model.fit(**place)) / kinds.size
    note = "The IBIS scan, on one thread. MCALF fits Voigt profiles to 30 of its pixels, given their published classes."
    return Table(
        "Speed of reversal fits", ["Method", "ms a pixel"], [[name, 1e3 * each] for name, each in times.items()], note
    )


def damage() -> Table:
    cube = sf.data.fiss_scan()
    wavelengths, data = unpack_cube(cube).wavelengths * u.AA, cube.data[:, ::2, ::2]
    planes = np.arange(len(data))[:, None, None]
    factors = {
        "None": 1,
        "A plane of the core halved": np.where(planes == 26, 0.5, 1),
        "A plane of the flank halved": np.where(planes == 20, 0.5, 1),
        "Two planes of the core halved": np.where((planes == 25) | (planes == 26), 0.5, 1),
        "One sample of each spectrum at 0.2": np.where(
            planes == np.random.default_rng(0).integers(0, len(data), data.shape[1:]), 0.2, 1
        ),
    }
    found = {}
    for name, factor in factors.items():
        damaged = sf.make_cube(data * factor, wavelengths, scale=SCALE, rest_wavelength=6562.83 * u.AA)
        with warnings.catch_warnings(action="ignore", category=sf.SunkitFibrilWarning):
            found[name] = np.array([sf.fit_line(damaged).velocity.data, sf.measure_line(damaged).core_velocity.data])
    rows = []
    for name, velocities in found.items():
        shares = np.mean([np.isfinite(velocities), np.abs(velocities - found["None"]) > 1], axis=(2, 3))
        rows.append([name, *(f"{share:.2%}" for share in shares.T.ravel())])
    note = "The FISS scan. A wrong pixel is good, but over 1 km/s from its value in the undamaged scan."
    return Table("Damaged scans", ["Damage", "Fit: good", "Fit: wrong", "Core: good", "Core: wrong"], rows, note)


def pure_noise() -> Table:
    methods = {5: [sf.measure_line, sf.fit_cloud], 9: [sf.fit_line], 10: [partial(sf.fit_line, model="reversal")]}
    rows = []
    for count in (5, 9, 17, 60):
        noise = np.random.default_rng(0).normal(1, 0.02, (count, 100, 100))
        cube = sf.make_cube(noise, (6562.8 + np.linspace(-1.5, 1.5, count)) * u.AA, scale=SCALE)
        shares = [
            f"{np.mean(method(cube, window=[6561, 6565] * u.AA).status.data == 0):.2%}" if count >= fewest else "n/a"
            for fewest, group in methods.items()
            for method in group
        ]
        rows.append([count, *shares])
    columns = ["Wavelengths", "``measure_line``", "``fit_cloud``", "``fit_line``", "Reversal model"]
    return Table("Lines found in pure noise", columns, rows, "The share of 10,000 spectra that have status 0.")


def cloud(x, background, depth, source, centre, width):
    return source + (background - source) * np.exp(-depth * np.exp(-(((x - centre) / width) ** 2)))


def clouds() -> Table:
    x, rng = np.linspace(-1.5, 1.5, 31), np.random.default_rng(0)
    background = np.interp(6562.81 + x, *np.loadtxt(real_data() / "atlas" / "fts_disk_centre_halpha.txt").T)
    truth = rng.uniform((0.5, 0.08, -0.45, 0.3), (2.5, 0.2, 0.45, 0.5), (500, 500, 4)).T
    units = np.array([1, 1, 6562.81 / C, 1])[:, None, None]
    names = ("optical_depth", "source_function", "velocity", "doppler_width")
    rows = []
    for noise in (0.002, 0.005, 0.01):
        data = rng.normal(cloud(x[:, None, None], background[:, None, None], *truth), noise).astype(np.float32)
        cube = sf.make_cube(data, (6562.81 + x) * u.AA, scale=SCALE, rest_wavelength=6562.81 * u.AA)
        fit = sf.fit_cloud(cube, background)
        found, error = (np.array([getattr(fit, name + end).data for name in names]) * units for end in ("", "_error"))
        ours = best_time(partial(sf.fit_cloud, cube, background), warm_up=False) / truth[0].size
        with limit_threads(1):
            alone = best_time(partial(sf.fit_cloud, cube, background), repeat=2, warm_up=False) / truth[0].size
        start = time.perf_counter()
        optima = [
            least_squares(lambda values, y=y: cloud(x, background, *values) - y, (1, 0.15, 0.01, 0.4)).x
            for y in data[:, 0].T
        ]
        theirs = (time.perf_counter() - start) / len(optima)
        same = (np.abs(np.transpose(optima) - found[:, 0]) < 0.05 * error[:, 0]).all(axis=0)[fit.status.data[0] == 0]
        scatter = " ".join(f"{each:.2f}" for each in np.nanstd((found - truth) / error, axis=(1, 2)))
        good = f"{np.mean(fit.status.data == 0):.1%}"
        rows.append([f"{noise:.1%}", good, scatter, f"{same.mean():.1%}", 1e6 * ours, theirs / ours, theirs / alone])
    note = (
        "250,000 clouds over the atlas profile at 31 wavelengths, with optical depths of 0.5 to 2.5 and velocities up "
        "to 20 km/s. The noise is a share of the continuum. The scatter is that of optical depth, source function, "
        "velocity and Doppler width about the truth, in units of the reported errors. SciPy is a loop over "
        "``least_squares`` on 500 pixels from one start, and its optimum counts as the same within a twentieth of an "
        "error. That loop uses one thread; our time is that of the default call, but for the last column."
    )
    columns = [
        "Noise",
        "Good",
        "Scatter",
        "Same optimum as SciPy",
        "µs a pixel",
        "Times SciPy's speed",
        "On one thread",
    ]
    return Table("Cloud fits", columns, rows, note)


def response() -> Table:
    atlas = np.loadtxt(real_data() / "atlas" / "fts_disk_centre_halpha.txt").T
    samplings = {
        "Spectrograph, 10 Å": np.arange(-5, 5, 0.02),
        "17 points within 1.5 Å": np.linspace(-1.5, 1.5, 17),
        "5 points within 0.6 Å": np.array([-0.6, -0.4, 0, 0.4, 0.6]),
        "5 points within 0.8 Å": np.linspace(-0.8, 0.8, 5),
        "5 points within 1 Å": np.linspace(-1, 1, 5),
    }
    rows = []
    for name, offsets in samplings.items():
        wavelengths = 6562.81 + offsets
        shifted = np.interp(wavelengths[:, None, None] * (1 - np.array([-3, 3]) / C), *atlas)
        cube = sf.make_cube(shifted, wavelengths * u.AA, scale=SCALE)
        measures = sf.measure_line(cube)
        fitted = sf.fit_line(cube).velocity if len(offsets) > 5 else None
        maps = (fitted, measures.core_velocity, measures.cog_velocity, measures.bisectors[0.5])
        rows.append([name, *("n/a" if smap is None else f"{np.ptp(smap.data) / 6:.2f}" for smap in maps)])
    note = "The measured velocity over the true one, for the disk-centre atlas profile of H-alpha shifted by ±3 km/s."
    columns = ["Sampling", "Gaussian fit", "Core", "Centre of gravity", "Bisector at 0.5"]
    return Table("Response to a Doppler shift", columns, rows, note)


def run() -> list[Table]:
    return [
        speed(),
        speed_of_other_models(),
        first_calls(),
        against_scipy(),
        errors(),
        ibis(),
        reversal_speed(),
        damage(),
        pure_noise(),
        response(),
        clouds(),
    ]
