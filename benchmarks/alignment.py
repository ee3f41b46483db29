"""How real cut-outs are matched to magnetograms, and how well known shifts are removed from real frames and planes."""

from contextlib import suppress

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from PIL import Image
from scipy import ndimage
from sunpy.coordinates import sun

import sunkit_fibril as sf
from benchmarks.directions import PIXEL, bbso_disks, date_of, read_disk
from benchmarks.harness import Table, real_data

KEYS = ("rol", "scl")


def magnetogram_near(path):
    """Return the GONG magnetogram picture that is nearest in time. Its grey levels stand for gauss."""
    picture = min(real_data().glob("bbso_2015/gong_mag*"), key=lambda other: abs(date_of(other) - date_of(path)))
    grey, date = np.array(Image.open(picture).convert("F"))[::-1], date_of(picture)
    parts = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(grey > 40), iterations=2))[0]
    disk = parts == parts[len(grey) // 2, len(grey) // 2]
    scale = sun.angular_radius(date).arcsec / np.sqrt(disk.sum() / np.pi)
    north, west = scale * (np.array(grey.shape) / 2 - 0.5 - ndimage.center_of_mass(disk))
    field = np.where(ndimage.binary_erosion(disk, iterations=6), grey - np.median(grey[disk]), np.nan)
    center = SkyCoord(west, north, unit="arcsec", frame="helioprojective")
    return sf.make_map(field * u.G, scale=scale * PIXEL, center=center, date=date)


def from_wrong_start(part, data, reference, rng):
    center = part.center.spherical_offsets_by(*rng.uniform(-70, 70, 2) * u.arcsec)
    wrong = sf.make_map(data, scale=u.Quantity(part.scale), center=center, rotation=rng.uniform(-10, 10) * u.deg)
    try:
        return sf.coalign(wrong, reference)
    except ValueError:
        return None


def cut_outs() -> Table:
    rng, results = np.random.default_rng(0), {}
    for path in bbso_disks():
        smap, reference = read_disk(path), magnetogram_near(path)
        small = smap.data[600:1450:2, 600:1450:2].astype(float)
        plage = ndimage.gaussian_filter((small - ndimage.gaussian_filter(small, 12)).clip(0) ** 2, 30)
        brightest = 600 + 2 * np.array(np.unravel_index(plage.argmax(), plage.shape))[::-1]
        for name, middle, side in (("Plage", brightest, 300), ("Plage", brightest, 120), ("Quiet", [1000, 600], 300)):
            part = smap.submap(np.subtract(middle, side // 2) * u.pix, top_right=np.add(middle, side // 2 - 1) * u.pix)
            views = part.data, part.data, part.data[::-1], part.data[::-1, ::-1]
            one, two, *wrong = (from_wrong_start(part, data, reference, rng) for data in views)
            corners, row = ([0, side] * u.pix,) * 2, [np.nan, np.nan]
            if one is not None and two is not None:
                apart = one.pixel_to_world(*corners).separation(two.pixel_to_world(*corners))
                row = [apart.arcsec.max(), one.meta["coaledxy"]]
            results.setdefault(f"{name}, {side} arcsec", []).append([*row, sum(each is not None for each in wrong)])
    rows = []
    for name, found in results.items():
        apart, error, wrong = np.transpose(found)
        counts = f"{np.isfinite(apart).sum()} of {len(apart)}", f"{wrong.sum():.0f} of {2 * len(apart)}"
        rows.append([name, *counts, float(np.nanmax(apart)), float(np.nanmedian(error))])
    return Table(
        "BBSO cut-outs matched to GONG magnetograms",
        ["Cut-out", "Matched", "Wrong images accepted", "Two starts end within [arcsec]", "Stated error [arcsec]"],
        rows,
        "The starts are up to 100 arcsec and 10 deg wrong. The wrong images are mirrored, or turned by 180 deg.",
    )


def stated_errors() -> Table:
    rng, disks, misfits = np.random.default_rng(1), bbso_disks(), {}
    for path in disks[1::2]:
        smap = read_disk(path)
        other = min(set(disks) - {path}, key=lambda other: abs(date_of(other) - date_of(path)))
        for name, reference in (
            ("A GONG magnetogram", magnetogram_near(path)),
            ("Another BBSO disk", read_disk(other)),
        ):
            whole = sf.coalign(smap.submap([420, 420] * u.pix, top_right=[1619, 1619] * u.pix), reference)
            for side in (200, 250, 320, 400, 500):
                middle = rng.integers(550, 1500, 2)
                part = smap.submap((middle - side // 2) * u.pix, top_right=(middle + side // 2 - 1) * u.pix)
                with suppress(ValueError):
                    own = (part := sf.coalign(part, reference, max_shift=30 * u.arcsec)).meta
                    apart = part.center.separation(whole.pixel_to_world(*(middle - 420.5) * u.pix)).arcsec
                    turns = [(own[f"coal_{key}"] - whole.meta[f"coal_{key}"]) / own[f"coale{key}"] for key in KEYS]
                    misfits.setdefault(name, []).append([apart / np.sqrt(2) / own["coaledxy"], *turns])
    return Table(
        "The stated errors of a match",
        ["Reference", "Cut-outs", "Position", "Roll", "Scale"],
        [[name, len(each), *np.sqrt(np.mean(np.square(each), axis=0)).tolist()] for name, each in misfits.items()],
        "The rms difference between the match of a BBSO cut-out and that of the middle 1200 arcsec, over the stated "
        "error. It should be 1. The errors were scaled on the other five disks, against magnetograms.",
    )


def nvst_frames(count):
    return [sf.read_map(path, scale=0.165 * PIXEL) for path in sorted(real_data().glob("nvst/*"))[:count]]


def known_shifts() -> Table:
    options = {"wavelength_card": "WAVEOFF", "line_center": 5576.09 * u.AA, "wavelength_unit": "mA"}
    rng, rows = np.random.default_rng(0), []

    def of_frames(images):
        aligned = sf.align_frames([sf.make_map(image, scale=1 * PIXEL) for image in images])
        return np.array([(each.meta["algn_dx"], each.meta["algn_dy"]) for each in aligned])

    def of_planes(images):
        cube = sf.make_cube(np.array(images), np.arange(1, len(images) + 1) * u.um, scale=1 * PIXEL)
        return np.array(sf.align_cube(cube).meta["plane_shifts"])

    for name, measure, images in (
        ("12 NVST frames", of_frames, [each.data for each in nvst_frames(12)]),
        ("9 Hinode/SOT planes", of_planes, sf.read_cube(real_data() / "sot", **options).data),
        ("53 FISS planes", of_planes, sf.data.fiss_scan().data),
    ):
        shifts = rng.uniform(-4, 4, (len(images), 2))
        moved = [ndimage.shift(image.astype(float), shift[::-1]) for image, shift in zip(images, shifts, strict=True)]
        before, after = (measure([image[6:-6, 6:-6] for image in each]) for each in (images, moved))
        left = np.linalg.norm((after - before - shifts) - np.mean(after - before - shifts, axis=0), axis=1)
        rows.append([name, float(np.median(left)), float(left.max())])
    return Table(
        "Known shifts of real images",
        ["Images", "Median error [pixel]", "Largest [pixel]"],
        rows,
        "Each image is shifted by up to 4 pixels. The shifts that are found without that are subtracted.",
    )


def run() -> list[Table]:
    return [cut_outs(), stated_errors(), known_shifts()]
