"""Small simulated stand-ins for the files that the manual names."""

import shutil
from functools import cache, partial
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
import sunpy
import tifffile
from astropy.coordinates import SkyCoord
from astropy.io import fits
from PIL import Image

import sunkit_fibril as sf
from sunkit_fibril.data.simulate.full_disk import gong_cards
from sunkit_fibril.fibrils.network.weights import SHIPPED_WEIGHTS

OFFSETS = np.linspace(-1.5, 1.5, 17)
FIBRIL_SCAN = partial(sf.data.simulate_fibril_scan, layout="sunspot")
TIME_AXIS = {"CTYPE": "TIME", "CUNIT": "s", "CDELT": 12, "CRPIX": 1}


@cache
def series():
    return sf.data.simulate_sequence(frames=4, shape=(96, 96), cadence=12 * u.s).maps


def scene(seed=0):
    return sf.data.simulate_fibrils(shape=(96, 96), rng=seed)


def scan(simulate=sf.data.simulate_scan, **options):
    """Return a scan at the place that the guide to the command names."""
    wavelengths, center = (6562.8 + OFFSETS) * u.AA, SkyCoord(140, -336, unit="arcsec", frame="helioprojective")
    data = simulate(shape=(72, 72), wavelengths=wavelengths, **options).cube.data
    return sf.make_cube(data, wavelengths, scale=0.1 * u.arcsec / u.pix, center=center, date="2014-06-03 17:08")


@cache
def disk():
    return sf.data.simulate_filaments(size=400, count=2).image.data


def write_disk(path, date="2024-02-16T18:30:02"):
    header = fits.Header(gong_cards(len(disk())) | {"DATE-OBS": date})
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(disk().astype(np.int16), header)]).writeto(path)


def write_picture(path, data):
    Image.fromarray((255 * (data / data.max()))[::-1].astype(np.uint8)).save(path)


def write_scan(path, **options):
    cube = scan(**options)
    fits.writeto(path, cube.data, cube.wcs.to_header())


def write_stack(path, data, header, *axes):
    """Write an array whose further axes follow those of the header."""
    for number, axis in enumerate(axes, header["WCSAXES"] + 1):
        header.update({f"{key}{number}": value for key, value in axis.items()} | {"WCSAXES": number})
    fits.writeto(path, data, header)


def write_series(path):
    write_stack(path, np.array([smap.data for smap in series()]), series()[0].wcs.to_header(), TIME_AXIS)


def write_dated_pictures(folder):
    for smap in series():
        write_picture(folder / smap.date.strftime("%Y%m%d_%H%M%S.png"), smap.data)


def write_stokes_scans(path):
    cube = scan(FIBRIL_SCAN)
    write_stack(path, np.tile(cube.data, (2, 4, 1, 1, 1)), cube.wcs.to_header(), {"CTYPE": "STOKES"}, TIME_AXIS)


def write_la_palma(path):
    header = f"stokes=[I,Q,U,V], ns=4 : datatype=2 (integer), dims=3, nx=72, ny=72, nt={8 * len(OFFSETS)}, endian=l"
    path.write_bytes(header.encode().ljust(512, b"\0") + np.tile(scan().data, (8, 1, 1)).astype("<i2").tobytes())


def write_planes(folder):
    header = scene().image.wcs.to_header()
    for number, (offset, plane) in enumerate(zip(OFFSETS, scan().data, strict=True)):
        header["WAVEOFF"] = 1000 * offset
        fits.writeto(folder / f"{number}.fits", plane, header)


def write_found(folder):
    for day in (16, 17):
        write_disk(folder.parent / f"{day}.fits.fz", f"2024-02-{day}T18:30:02")
    sf.filament_files(sorted(folder.parent.glob("1?.fits.fz")), folder)


def write_labelled(folder):
    for name, data in {"image": scene().image.data, "label": scene().labels.data > 0}.items():
        (folder / name).mkdir()
        write_picture(folder / name / "first.png", data)


# A name that ends in a slash is a folder.
STAND_INS = {
    "frame.fits": lambda path: scene().image.save(path),
    "other_telescope.fits": lambda path: scene(1).image.save(path),
    "my_edits.fits": lambda path: sf.trace_fibrils(scene().image).write(path),
    "trained.safetensors": partial(shutil.copy, SHIPPED_WEIGHTS["default"]),
    "frame.png": lambda path: write_picture(path, scene().image.data),
    "picture.png": lambda path: write_picture(path, scene().image.data),
    "my_images/": write_labelled,
    "20240216000002Bh.fits.fz": write_disk,
    "20240216183002Bh.fits.fz": write_disk,
    "gong/": lambda folder: write_disk(folder / "20240216183002Bh.fits.fz"),
    "disk.jpg": lambda path: write_picture(path, disk()),
    "pictures/": lambda folder: write_picture(folder / "20240216183002.png", disk()),
    "found/": write_found,
    "frames/": lambda folder: [smap.save(folder / f"{number}.fits") for number, smap in enumerate(series())],
    "nvst/": write_dated_pictures,
    "movie.tif": lambda path: tifffile.imwrite(path, np.tile(scene().image.data, (21, 1, 1))),
    "iris_l2_SJI_2796_t000.fits": write_series,
    "nb_im.fits": write_stokes_scans,
    "nb_6563_im.fits": write_stokes_scans,
    "nb_im.icube": write_la_palma,
    "scan.fits": partial(write_scan, simulate=sf.data.simulate_clouds),
    "no_wcs.fits": lambda path: fits.writeto(path, scan().data),
    "wavelengths.txt": lambda path: np.savetxt(path, 6562.8 + OFFSETS),
    "scans/": lambda folder: write_scan(folder / "scan_00.fits", simulate=FIBRIL_SCAN),
    "later/": lambda folder: write_scan(folder / "scan_01.fits", simulate=FIBRIL_SCAN, rng=1),
    "umbra/": lambda folder: write_scan(folder / "scan.fits", emission_core=0.5),
    "sot/": write_planes,
}


@pytest.fixture
def folder(page, tmp_path, monkeypatch, archive):
    """Work in a folder with the stand-ins that the page names, and with a frame in each archive."""
    monkeypatch.chdir(tmp_path)
    for name, write in STAND_INS.items():
        if name in page.read_text("utf-8"):
            if name.endswith("/"):
                Path(name).mkdir()
            write(Path(name))
    write_disk(frame := tmp_path / ".served")
    archive.files["/HA/haf/202402/20240216/20240216183002Bh.fits.fz"] = frame.read_bytes()
    archive.files["/halpha3a/2023/20230601/processed/kanz_halph_fi_20230601_083000.fts.gz"] = frame.read_bytes()
    # This keeps Fido out of the user's own folder of downloads.
    monkeypatch.setitem(sunpy.config["downloads"], "download_dir", str(tmp_path))
