"""Fitting, measuring and segmenting a CHASE-sized cube from disk. It needs 1.6 GB of temporary disk space."""

import tempfile
from functools import cache
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits

import sunkit_fibril as sf
from benchmarks.harness import Table, cold_run

WAVELENGTHS = 6559.43 + 0.0484 * np.arange(118)
SMALL = (257, 256)
# Nine by nine small cubes make one CHASE scan, 2313 x 2304.
FULL, STRIP = (9, 9), (2, 9)

READERS = {
    "read_cube": "sf.read_cube(path)",
    "memory map": "sf.make_cube(fits.getdata(path), wavelengths, scale=1.04 * u.arcsec)",
}
SCRIPT = """
import time
import astropy.units as u, dask.array, sunkit_fibril as sf
from astropy.io import fits
wavelengths = {wavelengths} * u.AA

def seconds(path):
    start = time.perf_counter()
    sf.{function}({reader})
    return time.perf_counter() - start

print(min(seconds({small!r}) for _ in range(2)), seconds({large!r}))
"""


@cache
def small_scan() -> np.ndarray:
    scan = sf.data.simulate_scan(shape=SMALL, wavelengths=WAVELENGTHS * u.AA, rest_wavelength=6562.82 * u.AA)
    return scan.cube.data.astype(">i2")


def write_scan(path: Path, repeats: tuple[int, int], *, compressed: bool) -> Path:
    """Write a simulated scan of 16-bit integers under a CHASE header, repeated over rows and columns."""
    data = np.tile(small_scan(), (1, *repeats))
    header = fits.Header({"TELESCOP": "CHASE-HIS", "DATE_OBS": "2023-01-01T00:00:00"})
    header.update(CRPIX1=1152.5, CRPIX2=1157.0, CDELT1=1.04, CDELT2=1.04, CRPIX3=0, CRVAL3=6559.43, CDELT3=0.0484)
    (fits.CompImageHDU if compressed else fits.PrimaryHDU)(data, header).writeto(path)
    return path


def compare(
    function: str, reader: str, storage: str, small: Path, large: Path, repeats: tuple[int, int]
) -> list[object]:
    paths = {"small": str(small), "large": str(large)}
    result = cold_run(
        SCRIPT.format(function=function, reader=READERS[reader], wavelengths=WAVELENGTHS.tolist(), **paths)
    )
    short, long = map(float, result.output.split())
    each = 1e6 * np.array([short, long / np.prod(repeats)]) / np.prod(SMALL)
    size = "{} x {}".format(*np.multiply(SMALL, repeats))
    return [
        f"``{function}``",
        f"{storage}, {reader}",
        size,
        long,
        each[1],
        each[0],
        each[1] / each[0],
        result.megabytes,
    ]


def run() -> list[Table]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = [write_scan(folder / f"plain{size[0]}.fits", size, compressed=False) for size in ((1, 1), FULL)]
        rows = [
            compare(each, "read_cube", "plain", *plain, FULL)
            for each in ("fit_line", "measure_line", "segment_spectra")
        ]
        rows.append(compare("fit_line", "memory map", "plain", *plain, FULL))
        rice = [write_scan(folder / f"rice{size[0]}.fits", size, compressed=True) for size in ((1, 1), STRIP)]
        rows.append(compare("fit_line", "read_cube", "Rice", *rice, STRIP))
    columns = ["Call", "File", "Pixels", "Seconds", "µs a spectrum", "Small cube, µs", "Ratio", "Peak MB"]
    note = (
        "118 wavelengths of 16-bit integers, from the file to the Maps. The small cube is 257 x 256 and is stored and "
        "read in the same way. Memory is the peak resident size of the whole process. The files were just written, so "
        "the speed of the disk plays little part."
    )
    return [Table("Cubes larger than memory", columns, rows, note)]
