"""Every public function and command, on a small and a large input, with its peak memory."""

import inspect
import re
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.io import fits

import sunkit_fibril as sf
from benchmarks.harness import Table, cold_run, elapsed, peak_memory
from sunkit_fibril import analysis
from sunkit_fibril.fibrils import metrics

# Sizes and seeds that nothing was tuned to: (image, scan, frame of a sequence).
SMALL = ((301, 347), (131, 157), (131, 157))
LARGE = ((1303, 1511), (911, 1013), (401, 457))
FRAMES = 10

# Each step is Python that may use what earlier ones assigned, and is shown as it is run.
STEPS = {
    "images and fibrils": """
        scene = simulate_fibrils(shape=image_shape, rng=71)
        image = scene.image
        smap = make_map(image.data, scale=scale)
        read_map("set/image/frame.fits")
        tracing = trace_fibrils(scene.image)
        rough = trace_fibrils(smap, method="threshold")
        tracing.curve(1)
        tracing.plot()
        tracing.write("tracing.fits", overwrite=True)
        FibrilTracing.read("tracing.fits")
        trace_files("set", "traced", overwrite=True)
        read_training_folder("set")
        train([smap], output="m.safetensors", steps=1, overwrite=True)
        centre_line_scores(tracing.mask, scene.labels)
        label = thicken(tracing.mask)
        unthicken(label)
        fcfp(label, scene.labels)
        fdfp(label, scene.labels)
        pixel_similarity(label, scene.labels)
        rand_index(label, scene.labels)
        angle_difference(tracing.orientation, scene.orientation)
    """,
    "spectra": """
        scan = simulate_scan(shape=scan_shape, rng=72)
        cube = make_cube(scan.cube.data, wavelengths, scale=scale)
        read_cube("scan.fits")
        fit = fit_line(scan.cube)
        fit.plot()
        fit.plot_spectrum(fit.depth.center)
        fit.write("fit.fits", overwrite=True)
        LineFit.read("fit.fits")
        measures = measure_line(cube)
        measures.plot()
        measures.write("measures.fits", overwrite=True)
        LineMeasures.read("measures.fits")
        classes = segment_spectra(scan.cube)
        som = SpectralSOM().fit(cube)
        som.predict(cube)
        classes.summary(fit)
        classes.mask([1, 2])
        classes.plot()
        classes.plot_masks()
        classes.plot_profiles()
        classes.plot_contours(fit.depth, [1, 2])
        classes.write("classes.fits", overwrite=True)
        SpectralSegmentation.read("classes.fits")
        sweep_lattices(cube)
        fit_files("scan.fits", "fitted", overwrite=True)
        segment_files("scan.fits", "segmented", overwrite=True)
    """,
    "analysis": """
        west, north, b_los = scene.magnetic_field()
        potential_field(b_los)
        shear = shear_angle(tracing.orientation, west, north)
        shear_error(tracing.orientation_error, west, north)
        shear_by_fibril(shear, tracing)
        shear_by_region(shear)
        dense_orientation(tracing.orientation)
        axial_mean(tracing.orientation)
        axial_dispersion(tracing.orientation)
        write_centre_lines(tracing, "lines.ecsv", overwrite=True)
        sample_map(tracing, scene.image)
        sample_cube(cores, scan.cube, 1)
        catalog_with_spectra(cores, fit=fit, segmentation=classes)
        series = simulate_sequence(frames=frames, shape=frame_shape)
        tracks = track_fibrils(series.maps)
        tracks.plot()
        time_distance(tracks, series.maps, longest(tracks))
        fit_oscillation(tracks, longest(tracks))
    """,
}
COMMANDS = [
    "trace set/image/frame.fits --overwrite",
    "fit scan.fits --overwrite",
    "segment scan.fits --overwrite",
    "train set -o m.safetensors --steps 1 --overwrite",
]
MODULES = (sf, sf.data, analysis, metrics)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def prepare(image_shape: tuple[int, int], scan_shape: tuple[int, int], frame_shape: tuple[int, int]) -> dict:
    """Write the input files here, and return the names that the steps start with."""
    Path("set/image").mkdir(parents=True)
    sf.data.simulate_fibrils(shape=image_shape, rng=71).image.save("set/image/frame.fits")
    scan = sf.data.simulate_scan(shape=scan_shape, rng=72)
    fits.writeto("scan.fits", scan.cube.data, scan.cube.wcs.to_header())
    on_scan = type(scan.depth)(sf.data.simulate_fibrils(shape=scan_shape, rng=73).image.data, scan.depth.meta)
    return PUBLIC | {
        "image_shape": image_shape,
        "scan_shape": scan_shape,
        "frame_shape": frame_shape,
        "frames": FRAMES,
        "scale": 0.1 * u.arcsec / u.pix,
        "wavelengths": scan.cube.axis_world_coords(0)[0],
        "cores": sf.trace_fibrils(on_scan, method="threshold"),
        "longest": lambda tracks: np.bincount(tracks.sightings["track"]).argmax(),
    }


def steps(group: str) -> list[str]:
    return [line.strip() for line in STEPS[group].strip().splitlines()]


def measure(step: str, names: dict, *, warm_up: bool) -> tuple[float, float]:
    """Return the milliseconds and the added megabytes of a step, with any figure drawn."""

    def call() -> None:
        exec(step, names)
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
        plt.close("all")

    if warm_up:
        call()
    seconds = []
    megabytes = peak_memory(lambda: seconds.append(elapsed(call)))
    return 1000 * seconds[0], round(megabytes)


def measure_all(size: tuple) -> Iterator[tuple[str, tuple[float, float]]]:
    names = prepare(*size)
    for group in STEPS:
        for step in steps(group):
            yield step, measure(step, names, warm_up=size == SMALL)
    for command in [*COMMANDS, *(["demo"] if size == SMALL else [])]:
        result = cold_run(f"from sunkit_fibril.cli import main; assert main({command!r}.split()) == 0")
        yield command, (result.seconds, round(result.megabytes))


def run() -> list[Table]:
    plt.switch_backend("agg")
    figures = []
    for size in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            figures.append(dict(measure_all(size)))

    def rows(calls: list[str]) -> list[list]:
        shown = [re.sub(r"^[\w, ]+ = |, overwrite=True| --overwrite", "", call) for call in calls]
        return [
            [f"``{text}``", *(figure for found in figures for figure in found.get(call, ("", "")))]
            for text, call in zip(shown, calls, strict=True)
        ]

    image, scan, frame = (
        " and ".join(f"{rows} x {columns}" for rows, columns in pair) for pair in zip(SMALL, LARGE, strict=True)
    )
    timed = "".join(STEPS.values())
    left_out = [
        f"``{name}``" for name, value in PUBLIC.items() if inspect.isfunction(value) and f"{name}(" not in timed
    ]
    notes = {
        "images and fibrils": f"Simulated images of {image} pixels. One warm call each, with plots drawn; "
        "MB is what it adds to the process at its peak. The tables of each job set these calls beside their peers.",
        "spectra": f"Simulated scans of {scan} pixels at 17 wavelengths.",
        "analysis": f"The same images and scans, and {FRAMES} frames of {frame} pixels. Not timed: "
        f"{', '.join(left_out)}.",
    }
    columns = ["Call", "Small, ms", "MB", "Large, ms", "MB"]
    tables = [Table(f"Every call: {group}", columns, rows(steps(group)), notes[group]) for group in STEPS]
    columns = ["``sunkit-fibril``", "Small, s", "MB", "Large, s", "MB"]
    note = "The whole process, with its imports, on the same inputs."
    return [*tables, Table("Every command", columns, rows([*COMMANDS, "demo"]), note)]
