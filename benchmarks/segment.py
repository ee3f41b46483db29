"""The self-organizing map: its speed beside its peers, the stability of its classes, and the regions it recovers."""

import warnings
from collections.abc import Callable
from functools import partial

import astropy.units as u
import numpy as np
from astropy.io import fits
from ndcube import NDCube
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import sunkit_fibril as sf
from benchmarks.harness import Table, best_time, cold_run, elapsed, real_data
from sunkit_fibril._world.cube.spectra import unpack_cube

SCALE = 0.1 * u.arcsec / u.pix
NOISE = 0.002
SEEDS = range(5)


def as_cube(data: np.ndarray, wavelengths: u.Quantity) -> NDCube:
    return sf.make_cube(data.astype(np.float32), wavelengths, scale=SCALE)


def wavelengths_of(cube: NDCube) -> u.Quantity:
    return np.sort(unpack_cube(cube).wavelengths) * u.AA


def standardise(cube: NDCube) -> np.ndarray:
    spectra = cube.data.reshape(len(cube.data), -1).T
    return np.ascontiguousarray((spectra - spectra.mean(axis=0, dtype=float)) / spectra.std(axis=0, dtype=float), "f4")


def scatter(spectra: np.ndarray, labels: np.ndarray) -> float:
    """Return the percentage of the variance that is left within the classes."""
    labels = labels.ravel()
    counts = np.maximum(np.bincount(labels), 1)
    between = sum(np.sum(np.bincount(labels, channel) ** 2 / counts) for channel in spectra.T)
    return float(100 * (1 - between / spectra.size))


def lowest_and_mean(trials: list[list[float]], digits: int) -> list[str]:
    return [f"{min(column):.{digits}f} ({np.mean(column):.{digits}f})" for column in zip(*trials, strict=True)]


def segment(cube: NDCube, **options: object) -> np.ndarray:
    return sf.segment_spectra(cube, **options).labels.data


def fastersom(spectra: np.ndarray, side: int = 4, epochs: int = 10, seed: int = 0) -> np.ndarray:
    from fastersom import SOM

    return SOM(side, side, epochs, random_state=seed, device="cpu").fit(spectra).labels_


def minisom(spectra: np.ndarray) -> np.ndarray:
    from minisom import MiniSom

    som = MiniSom(4, 4, spectra.shape[1], random_seed=0)
    som.train(spectra, len(spectra), random_order=True)
    nodes = som.get_weights().reshape(16, -1)
    return np.argmin(np.sum(nodes**2, axis=1) - 2 * spectra @ nodes.T, axis=1)


def xpysom(spectra: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        from xpysom import XPySom

        som = XPySom(4, 4, spectra.shape[1], random_seed=0, xp=np)
        som.train(spectra, 10)
        return np.ravel_multi_index(np.transpose(som.winner(spectra)), (4, 4))


def enlarged_fiss() -> NDCube:
    """Return the FISS scan at the size of the SOM paper's cube."""
    cube = sf.data.fiss_scan()
    data = ndimage.zoom(cube.data[2::3], (1, 700 / 256, 350 / 130), order=1)
    return as_cube(
        data * (1 + NOISE * np.random.default_rng(0).standard_normal(data.shape)), wavelengths_of(cube)[2::3]
    )


def speed() -> Table:
    cube, simulated = enlarged_fiss(), sf.data.simulate_scan(shape=(700, 350)).cube
    long = sf.data.simulate_scan(shape=(700, 350), wavelengths=np.linspace(6560, 6565.6, 118) * u.AA).cube
    rows = []
    for name, scan, side, epochs, options in [
        ("Default call", cube, 4, 10, {}),
        ("Default call, simulated scan", simulated, 4, 10, {}),
        ("200 epochs on every pixel", cube, 4, 200, {"epochs": 200, "training_size": "all"}),
        ("16 x 16 lattice", cube, 16, 10, {"shape": (16, 16)}),
        ("118 wavelengths, simulated scan", long, 4, 10, {}),
    ]:
        spectra = standardise(scan)
        ours, peer = partial(segment, scan, **options), partial(fastersom, spectra, side, epochs)
        left = scatter(spectra, ours())
        peer_left = np.median([scatter(spectra, peer(seed)) for seed in range(1 if options else 5)])
        times = [best_time(call, repeat=1 if options else 9, warm_up=False) for call in (ours, peer)]
        rows.append((name, *times, times[1] / times[0], left, float(peer_left)))
    note = (
        "Unless stated, the cube is the FISS scan resampled to 700 x 350 pixels and 17 wavelengths, and the lattice is "
        "4 x 4. The times are those of repeated calls in one process. Ours run from the NDCube to the Map of labels, "
        "whereas the other packages are given a normalised array and return an array. Scatter is the fraction of the "
        "normalised variance that remains within the classes, so lower is better. fastersom runs 10 epochs (200 in the "
        "third row). Where we use default options, its scatter is the median of five seeds."
    )
    columns = ["Case", "Ours (s)", "fastersom (s)", "Speed-up", "Our scatter (%)", "Its scatter (%)"]
    return Table("Segmentation compared with fastersom", columns, rows, note)


def all_peers() -> Table:
    cube = enlarged_fiss()
    spectra, others = standardise(cube), []
    for name, call in {
        "``segment_spectra``": partial(segment, cube),
        '``segment_spectra(method="online")``': partial(segment, cube, method="online"),
        "fastersom, 10 epochs": partial(fastersom, spectra),
        "XPySom, 10 epochs": partial(xpysom, spectra),
        "MiniSom, 1 epoch": partial(minisom, spectra),
        "scikit-learn KMeans": partial(KMeans(16, random_state=0).fit_predict, spectra),
    }.items():
        others.append((name, *time_and_scatter(call, spectra)))
    note = "The cube and the lattice are those of the first row above."
    return Table("Segmentation compared with other packages", ["Method", "Seconds", "Scatter (%)"], others, note)


def time_and_scatter(call: Callable[[], np.ndarray], spectra: np.ndarray) -> tuple[float, float]:
    labels = []
    seconds = elapsed(lambda: labels.append(call()))
    return seconds if seconds > 2 else best_time(call, repeat=2, warm_up=False), scatter(spectra, labels[0])


def first_call() -> Table:
    code = """
        import time, sunkit_fibril as sf
        cube = sf.data.simulate_scan(shape=(700, 350)).cube
        start = time.perf_counter()
        sf.segment_spectra(cube).labels
        print(time.perf_counter() - start)
    """
    cases = {"The first after installing, which compiles": True, "The first in a later process": False}
    rows = [(name, float(cold_run(code, compile_afresh=afresh).output)) for name, afresh in cases.items()]
    return Table(
        "First segmentation in a process",
        ["Call", "Seconds"],
        rows,
        "The time to import the SOM and to start Numba is included.",
    )


def stability() -> Table:
    folder = real_data() / "ibis"
    scans = {
        "FISS, H-alpha": sf.data.fiss_scan(),
        "FISS, enlarged": enlarged_fiss(),
        "IBIS, Ca II 8542": as_cube(
            fits.getdata(folder / "ibis8542_spectra.fits"), np.loadtxt(folder / "ibis8542_wavelengths.txt") * u.AA
        ),
        "Simulated sunspot": sf.data.simulate_scan().cube,
    }
    rows = []
    for name, cube in scans.items():
        first, wavelengths = sf.segment_spectra(cube), wavelengths_of(cube)
        labels, online, peer = first.labels.data, segment(cube, method="online"), fastersom(standardise(cube))
        kept = []
        for seed in SEEDS:
            factor = 1 + NOISE * np.random.default_rng(100 + seed).standard_normal(cube.data.shape, np.float32)
            noisy = as_cube(cube.data * factor, wavelengths)
            pairs = [
                (first.som.predict(noisy).labels.data, labels),
                (first.som.predict(noisy * 0.7).labels.data, labels),
                (segment(noisy), labels),
                (segment(noisy, method="online", rng=seed + 1), online),
                (fastersom(standardise(noisy), seed=seed + 1), peer),
            ]
            kept.append([100 * np.mean(new == old) for new, old in pairs])
        rows.append((name, *lowest_and_mean(kept, 1)))
    note = (
        "The percentage of pixels that keep their class number when 0.2% noise is added to each value. Each entry is "
        "the lowest of five noise seeds, with the mean in brackets. Online training and fastersom get a new seed too."
    )
    columns = ["Scan", "``predict``", "Also 30% dimmer", "Retrained", "Retrained online", "fastersom"]
    return Table("Stability of the classes", columns, rows, note)


def stability_of_cut_outs() -> Table:
    cube, rng, kept = sf.data.fiss_scan(), np.random.default_rng(2024), []
    wavelengths = wavelengths_of(cube)
    for _ in range(60):
        band, row = slice(rng.integers(18), 53 - rng.integers(18), rng.integers(1, 4)), rng.integers(130)
        data = cube.data[band, row : row + 126]
        noisy = data * (1 + NOISE * rng.standard_normal(data.shape, np.float32))
        kept.append(
            100 * np.mean(segment(as_cube(noisy, wavelengths[band])) == segment(as_cube(data, wavelengths[band])))
        )
    row = (len(kept), float(np.median(kept)), float(min(kept)), int(np.sum(np.less(kept, 85))))
    note = (
        "Each scan is a random half of the FISS field, with a random range and step of wavelength. The table gives the "
        "pixels that keep their class number when the SOM is trained again after 0.2% noise is added."
    )
    return Table("Stability on many scans", ["Scans", "Median kept (%)", "Lowest (%)", "Scans below 85%"], [row], note)


def brightenings() -> Table:
    cube, rows = sf.data.fiss_scan(), []
    som, wavelengths, data = sf.SpectralSOM().fit(cube[:, :-4, :-4]), wavelengths_of(cube), cube.data[:, 4:, 4:]
    before = som.predict(as_cube(data, wavelengths), brightness=1).labels.data
    core = np.exp(-(((wavelengths.to_value(u.AA) - 6562.8) / 0.6) ** 2))[:, None, None]
    for name, share, factor in [
        ("None", 0, 1),
        ("5% over 30% of the field", 0.3, 1.05),
        ("30% over 30% of the field", 0.3, 1.3),
        ("30% over 60% of the field", 0.6, 1.3),
        ("30% over 75% of the field", 0.75, 1.3),
        ("Line core doubled over 60% of the field", 0.6, 1 + core),
    ]:
        inside = np.indices(before.shape)[0] < share * len(before)
        cells = []
        for transparency in (1, 0.8):
            later = som.predict(as_cube(transparency * np.where(inside, factor, 1) * data, wavelengths))
            cells += [f"{later.brightness:.3f}", 100 * float(np.mean((later.labels.data == before)[~inside]))]
        rows.append((name, *cells))
    note = (
        "The SOM is trained on the FISS scan. The scan is then shifted by four pixels along each axis, brightened in "
        "part, and multiplied by a transparency of 1 (clear) or 0.8 (cloud). The table gives the transparency that "
        "``predict`` measures, and the pixels outside the brightening that get the same class as without either change."
    )
    columns = ["Brightening", "Clear: measured", "Kept (%)", "Cloud: measured", "Kept (%)"]
    return Table("Transparency measured during a brightening", columns, rows, note)


def patchwork(count: int, rng: np.random.Generator, *, unequal: bool) -> tuple[NDCube, np.ndarray]:
    """Return stripes of random Lorentzian profiles that differ by at least ten times the noise, and their numbers."""
    offsets, noise = np.linspace(-1.5, 1.5, 21), 0.01
    profiles: list[np.ndarray] = []
    while len(profiles) < count:
        level, dip, width, shift = rng.uniform((0.3, 0.3, 0.3, -0.2), (1.1, 0.8, 0.6, 0.2))
        profile = level * (1 - dip / (1 + ((offsets - shift) / width) ** 2))
        if all(np.linalg.norm(profile - other) > 10 * noise for other in profiles):
            profiles.append(profile)
    sizes = np.geomspace(1, 50 if unequal else 1, count)
    regions = np.searchsorted(np.cumsum(sizes / sizes.sum()), (np.arange(120 * 120) + 0.5) / 120**2).reshape(120, 120)
    data = np.array(profiles).T[:, regions] + noise * rng.standard_normal((len(offsets), 120, 120))
    return as_cube(data, (8542 + offsets) * u.AA), regions


def recovery() -> Table:
    def sunspot(rng: np.random.Generator, **options: float) -> tuple[NDCube, np.ndarray]:
        scan = sf.data.simulate_scan(shape=(120, 120), rng=rng, **options)
        return scan.cube, scan.regions.data

    cases = [
        ("Sunspot", (2, 2), sunspot),
        ("Sunspot, 5% noise", (2, 2), partial(sunspot, noise=0.05)),
        ("Sunspot, twice the variation", (2, 2), partial(sunspot, variation=2)),
        ("3 patches, sizes 1 to 50", (1, 3), partial(patchwork, 3, unequal=True)),
        ("6 patches, sizes 1 to 50", (2, 3), partial(patchwork, 6, unequal=True)),
        ("9 equal patches", (3, 3), partial(patchwork, 9, unequal=False)),
        ("16 patches, sizes 1 to 50", (4, 4), partial(patchwork, 16, unequal=True)),
    ]
    rows = []
    for name, shape, make in cases:
        scores = []
        for seed in range(10):
            cube, regions = make(np.random.default_rng(seed))
            peer = KMeans(shape[0] * shape[1], random_state=0).fit_predict(standardise(cube))
            found = (segment(cube, shape=shape), segment(cube, shape=shape, method="online", epochs=5), peer)
            scores.append([adjusted_rand_score(regions.ravel(), labels.ravel()) for labels in found])
        rows.append((name, *lowest_and_mean(scores, 3)))
    note = (
        "The adjusted Rand index between the classes and the true regions, which is 1 for a perfect match. The "
        "lattice has a node for each region. "
        "Each entry is the lowest of ten scenes, with the mean in brackets."
    )
    return Table(
        "Regions recovered from simulated scans", ["Scene", "Default", "Online, 5 epochs", "KMeans"], rows, note
    )


def run() -> list[Table]:
    return [speed(), all_peers(), first_call(), stability(), stability_of_cut_outs(), brightenings(), recovery()]
