"""The direction field on real images: how it repeats, how it finds planted arcs, and what it finds in nothing."""

import io
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import astropy.units as u
import numpy as np
from PIL import Image
from scipy import fft, ndimage

import sunkit_fibril as sf
from benchmarks.harness import Table, real_data
from sunkit_fibril._utils.angles import axial_difference

PIXEL = u.arcsec / u.pix
SIDE = 384


def date_of(path: Path) -> datetime:
    return datetime.strptime("".join(filter(str.isdigit, path.stem))[:14], "%Y%m%d%H%M%S")


def read_disk(path: Path):
    return sf.read_map(path, date=date_of(path))


def bbso_disks() -> list[Path]:
    return sorted(real_data().glob("bbso_2015/bbso_halph_fl_*"))


def acute(first, second):
    return np.abs(axial_difference(first, second))


def field_of(data):
    return sf.orientation_field(sf.make_map(data, scale=1.05 * PIXEL))


def share(field) -> float:
    return np.isfinite(field.orientation.data).sum() / np.isfinite(field.coherence.data).sum()


def repeatability() -> Table:
    rows = []
    for paths in pairwise(bbso_disks()):
        if (hours := (date_of(paths[1]) - date_of(paths[0])).total_seconds() / 3600) > 12:
            continue
        first, second = (sf.orientation_field(read_disk(path)) for path in paths)
        y, x = np.mgrid[300:1750:12, 300:1750:12].reshape(2, -1)
        inner = np.flatnonzero(np.hypot(x - 1023, y - 1023) < 700)
        best = inner[np.argsort(first.orientation_error.data[y[inner], x[inner]])[: len(inner) // 10]]
        here = y[best], x[best]
        there = tuple(np.round(first.grid.locate(second.grid, x[best], y[best])).astype(int)[::-1])
        apart = acute(first.orientation.data[here], second.orientation.data[there])
        error = np.hypot(first.orientation_error.data[here], second.orientation_error.data[there])
        unrelated = acute(first.orientation.data[here], second.orientation.data[::-1, ::-1][here])
        medians = [float(np.median(np.nan_to_num(each, nan=45))) for each in (apart, unrelated)]
        day = f"{date_of(paths[0]):%Y-%m-%d}"
        rows.append([day, hours, f"{share(first):.0%}", medians[0], f"{np.mean(apart <= error):.0%}", medians[1]])
    return Table(
        "The direction field of two BBSO disks of one day",
        ["Day", "Hours apart", "With an angle", "Median angle [deg]", "Within the error", "Unrelated place [deg]"],
        rows,
        "On the tenth of the inner disk that has the smallest errors. A missing angle counts as 45 deg. The settings "
        "of the method were chosen with these four pairs in view.",
    )


def gong_middles() -> list[np.ndarray]:
    """Return the middles of the eight clear GONG frames in which that part has the least plage and filaments."""
    part = slice(1024 - SIDE // 2, 1024 + SIDE // 2)
    middles = [np.array(Image.open(path).convert("F"))[part, part] for path in sorted(real_data().glob("gong_clear/*"))]
    return sorted(middles, key=lambda each: ndimage.gaussian_filter(each, 8).std() / each.mean())[:8]


def planted(middles: list[np.ndarray]) -> Table:
    rng, (y, x), rows = np.random.default_rng(0), np.indices((SIDE, SIDE)), []
    for spacing, contrast, frames in ((10, 0.08, 1), (14, 0.08, 1), (30, 0.08, 1), (14, 0.04, 1), (14, 0.04, 8)):
        results = []
        for index in range(len(middles)):
            offsets, depth = x + 1j * y - complex(*rng.uniform(0, SIDE, 2)), 0
            for radius in np.arange(40, 1.5 * SIDE, spacing):
                present = np.sin(np.angle(offsets) * radius / 15 + rng.uniform(0, 7)) > -0.5
                depth += present * np.exp(-0.5 * ((np.abs(offsets) - radius - rng.uniform(-2, 2)) / 1.7) ** 2)
            images = (middles[index - each] * (1 - contrast * depth) for each in range(frames))
            field = sf.orientation_field(sf.make_map(image, scale=1.05 * PIXEL) for image in images)
            miss = acute(field.orientation.data, np.angle(offsets, deg=True) + 90)[depth > 0.5]
            results.append([miss, field.orientation_error.data[depth > 0.5]])
        miss, error = np.concatenate(results, axis=1)
        found, median = np.isfinite(miss), float(np.median(np.nan_to_num(miss, nan=45)))
        covered = np.mean(miss[found] < error[found])
        rows.append([spacing, f"{contrast:.0%}", frames, f"{found.mean():.0%}", median, f"{covered:.0%}"])
    return Table(
        "Arcs planted in quiet GONG images",
        ["Pixels apart", "Contrast", "Frames", "With an angle", "Median error [deg]", "Within the error"],
        rows,
        f"Broken arcs 4 pixels wide fill eight cut-outs of {SIDE} pixels. A missing angle counts as 45 deg. Several "
        "frames have the same arcs on the quiet Sun of different days.",
    )


def nothing(middles: list[np.ndarray]) -> Table:
    rng = np.random.default_rng(0)

    def scrambled(image):
        phases = np.exp(1j * np.angle(fft.rfft2(rng.normal(size=image.shape))))
        return image.mean() + fft.irfft2(np.abs(fft.rfft2(image - image.mean())) * phases)

    def jpeg(image, quality):
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.array(Image.open(file))

    def plage(image):
        patches = ndimage.gaussian_filter(rng.normal(size=image.shape), 14)
        return image * (1 + 0.3 * ndimage.gaussian_filter(1.0 * (patches > 0.8 * patches.std()), 1.5))

    changes = {
        "Scrambled quiet Sun": lambda image: image,
        "The same, smeared by a sigma of 2 pixels along x": lambda image: ndimage.gaussian_filter1d(image, 2),
        "The same, with stripes": lambda image: image + rng.normal(0, 2, (SIDE, 1)),
        "The same, with patches of plage": plage,
        "The same, as a JPEG of quality 40": lambda image: jpeg(image, 40),
        "The same, as a JPEG of quality 15": lambda image: jpeg(image, 15),
    }
    shares = {
        name: np.mean([share(field_of(change(scrambled(each)))) for each in middles])
        for name, change in changes.items()
    }
    granulation = sf.read_map(real_data() / "crisp" / "quiet_wideband.png", scale=0.059 * PIXEL)
    shares["Real granulation (CRISP)"] = share(sf.orientation_field(granulation))
    rows = [[name, f"{value:.1%}"] for name, value in shares.items()]
    return Table("The direction field of images without fibrils", ["Image", "Pixels with an angle"], rows)


def against_tracing() -> Table:
    nvst, rows = sf.read_map(sorted(real_data().glob("nvst/*"))[0], scale=0.165 * PIXEL), []
    for name, smap in (("GST", sf.data.gst_image()), ("NVST", nvst)):
        traced = sf.trace_fibrils(smap).orientation.data
        apart = acute(sf.orientation_field(smap).orientation.data, traced)[np.isfinite(traced)]
        rows.append([name, f"{np.isfinite(apart).mean():.0%}", float(np.nanmedian(apart))])
    return Table("The direction field on traced fibrils", ["Image", "With an angle", "Median angle [deg]"], rows)


def run() -> list[Table]:
    middles = gong_middles()
    return [repeatability(), planted(middles), nothing(middles), against_tracing()]
