"""Finding the limb, and screening full disks."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
from astropy.io import fits
from PIL import Image
from scipy import ndimage, special

import sunkit_fibril as sf
from benchmarks.full_disk import gong_files, gong_map
from benchmarks.harness import Table, real_data
from sunkit_fibril._utils.arrays import bin_image
from sunkit_fibril._world.disk.limb import find_limb
from sunkit_fibril._world.disk.whole_disk import find_sun

HINDRANCES = ("prominences", "ring", "field stop", "cloud")


def hindered_disk(size: int, hindrances: tuple[str, ...], seed: int) -> tuple[np.ndarray, complex, float]:
    """Return a disk of random place and size, with its centre as x + 1j * y and its radius."""
    rng = np.random.default_rng(seed)
    centre, radius = size * (0.5 + 0.5j + complex(*rng.uniform(-0.02, 0.02, 2))), size * rng.uniform(0.38, 0.42)
    pixels = np.arange(size) + 1j * np.arange(size)[:, None]
    places = (pixels - centre) / radius
    distance = np.abs(places)
    mottles = ndimage.gaussian_filter(rng.standard_normal(places.shape), 2)
    disk = (0.55 + 0.45 * np.sqrt(np.maximum(1 - distance**2, 0))) * (1 + 0.04 * mottles / mottles.std())
    sky = np.full(places.shape, 0.03)
    if "prominences" in hindrances:
        for angle in rng.uniform(0, 2 * np.pi, 8):
            sky += rng.uniform(0.2, 0.5) * np.exp(-((np.abs(places - 1.02 * np.exp(1j * angle)) / 0.04) ** 4))
    if "ring" in hindrances:
        sky += 0.2 + rng.uniform(0.9, 1.3) * np.exp(-np.abs(distance - 1) / rng.uniform(0.01, 0.04))
    if "field stop" in hindrances:
        sky = (sky + 0.15) * (np.abs(pixels - size * (0.5 + 0.5j)) < 0.49 * size)
    image = sky + np.clip((1 - distance) * radius + 0.5, 0, 1) * (disk - sky)
    if "cloud" in hindrances:
        across = places * np.exp(2j * np.pi * rng.random())
        edge = rng.uniform(0, 0.6) + 0.1 * np.sin(5 * across.imag)
        image *= 1 - rng.uniform(0.5, 1) * special.expit((across.real - edge) / rng.uniform(0.005, 0.05))
    return ndimage.gaussian_filter(image, rng.uniform(0.7, 1.5)) + rng.normal(0, 0.01, places.shape), centre, radius


def limb_errors(count: int = 10) -> Table:
    rows = []
    for size, hindrances in itertools.product((1024, 512), [(), *((each,) for each in HINDRANCES), HINDRANCES]):
        errors = []
        for seed in range(100, 100 + count):
            image, centre, radius = hindered_disk(size, hindrances, seed)
            limb = find_limb(image)
            errors.append((abs(limb.centre - centre), abs(limb.radius / radius - 1)) if limb else (np.inf, np.inf))
        offset, wrong = np.max(errors, axis=0)
        rows.append([size, ", ".join(hindrances) or "none", f"{offset:.2f}", f"{wrong:.2%}"])
    return Table(
        "The limb of simulated disks",
        ["side, pixels", "hindrances", "worst centre, pixels", "worst radius"],
        rows,
        f"{count} disks a row. The ring is brighter than the disk's edge, and the cloud hides up to half of the disk.",
    )


def screening() -> Table:
    rows = []
    for folder, name in (("gong_clear", "Clear"), ("gong_spoiled", "Spoiled"), ("gong", "Clear, held out")):
        checks = [sf.check_disk(gong_map(path)) for path in sorted((real_data() / folder).iterdir())]

        def span(measure: str, form: str, checks: list = checks) -> str:
            values = np.array([getattr(getattr(each, measure), "value", getattr(each, measure)) for each in checks])
            return f"{np.nanmin(values):{form}} to {np.nanmax(values):{form}}"

        counts = [len(checks), sum(each.usable for each in checks), sum(not each.traceable for each in checks)]
        measures = {"obscured_fraction": ".0%", "unevenness": ".1%", "limb_offset": ".1f", "smear": ".1f"}
        rows.append([name, *counts, *(span(*each) for each in measures.items()), span("sharpness", ".3f")])
    return Table(
        "Screening GONG frames",
        ["frames", "number", "usable", "refused", "obscured", "unevenness", "offset, arcsec", "smear", "sharpness"],
        rows,
        "NSO/GONG display JPEGs under a GONG header, sorted into clear and spoiled by the HAlphaAnomalyzer project. "
        "All of them were in view while the limb's test was designed, so they are no independent test of it. "
        "Twelve of the clear frames were not seen when the limits on cloud, blur and noise were set.",
    )


def _grey(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("F"))[::-1]


def _close_ups() -> dict[str, list[Callable[[], np.ndarray]]]:
    folder = real_data()
    pictures = {
        "GST": "gst/t*/image/*",
        "NVST": "nvst/*",
        "CRISP": "crisp/*",
        "DKIST": "dkist/*",
        "Amateur": "amateur/*",
    }
    found = {
        name: [partial(_grey, path) for path in sorted(folder.glob(pattern))] for name, pattern in pictures.items()
    }
    cubes = [fits.getdata(folder / name) for name in ("fiss/halpha_cube.fits", "ibis/ibis8542_spectra.fits")]
    slit_jaw = fits.getdata(next(folder.glob("iris/*SJI*")))
    raster = np.moveaxis(fits.getdata(folder / "iris/mg_ii_raster.fits", 9), -1, 0)
    planes = [*cubes[0], *cubes[1], *slit_jaw, *raster, *map(fits.getdata, sorted(folder.glob("sot/*.f*ts*")))]
    return found | {"Planes of FISS, IBIS, IRIS and SOT": [partial(np.float32, plane) for plane in planes]}


def null_test() -> Table:
    rows = []
    for name, loaders in _close_ups().items():
        taken = np.zeros(5, int)
        for index, load in enumerate(loaders):
            image = load()
            side = min(image.shape)
            y, x = np.random.default_rng(index).integers(side * 4 // 9 + 1, size=2)
            radius = np.hypot(*(np.indices(image.shape) - side / 2)) / (0.45 * side)
            round_field = image * (radius < 1)
            vignetted = (round_field * (1 - 0.6 * radius**power) for power in (2, 4))
            views = image, image[y : y + side * 5 // 9, x : x + side * 5 // 9], round_field, *vignetted
            taken += [find_sun(view) is not None for view in views]
        rows.append([name, len(loaders), *taken.tolist()])
    return Table(
        "Close-ups that are taken for the whole Sun",
        ["images", "number", "as they are", "a random crop", "behind a round stop", "vignetted as r²", "as r⁴"],
        rows,
        "Every count should be 0. The vignetting takes 60% of the light at the stop. Some images of each row were in "
        "view while the test of the limb was designed.",
    )


def _changed(image: np.ndarray, radius: float, centre: complex) -> dict[str, tuple[np.ndarray, int]]:
    """Return an image as others might have saved it, with the factor by which it was binned."""
    small, y, x, reach = bin_image(image, 2), centre.imag / 2, centre.real / 2, radius / 2
    box = tuple(slice(max(round(middle - 1.02 * reach), 0), round(middle + 1.02 * reach)) for middle in (y, x))
    return {
        "as it is": (image, 1),
        "binned by 8": (bin_image(image, 8), 8),
        "cut to 1.02 radii": (small[box], 2),
        "squared": (small**2, 2),
        "blurred by 3 arcsec": (ndimage.gaussian_filter(small, 1.5), 2),
        "with 10% of noise": (small + np.random.default_rng(0).normal(0, 0.1 * small.max(), small.shape), 2),
    }


def pictures() -> Table:
    errors = defaultdict(list)
    for path in [*real_data().glob("gong_clear/*"), *gong_files(), *real_data().glob("bbso_2015/bbso*")]:
        image = _grey(path)
        radius, centre = (
            (900, 1023 + 1023j) if path.suffix == ".jpeg" else attrgetter("radius", "centre")(find_limb(image))
        )
        for name, (view, factor) in _changed(image, radius, centre).items():
            limb = find_sun(view)
            errors[name].append(abs(limb.radius * factor / radius - 1) if limb and limb.is_round else np.nan)
    for path in real_data().glob("gong_spoiled/*"):
        limb = find_sun(_grey(path))
        errors["spoiled"].append(abs(limb.radius / 900 - 1) if limb and limb.is_round else np.nan)
    return Table(
        "The scale of real pictures, from their limb",
        ["pictures", "number", "refused", "worst error of the others"],
        [[name, len(each), int(np.isnan(each).sum()), f"{np.nanmax(each):.1%}"] for name, each in errors.items()],
        "Clear GONG and BBSO pictures, and in the last row spoiled GONG ones. GONG's radius is 900 pixels; BBSO's "
        "is the one found in the unchanged picture.",
    )


def run() -> list[Table]:
    return [limb_errors(), null_test(), pictures(), screening()]
