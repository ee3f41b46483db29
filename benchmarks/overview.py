"""Every public function and command, on a small and a large input, with its peak memory."""

import inspect
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.io import fits

import sunkit_fibril as sf
from benchmarks.harness import ColdRun, Table, cold_run, elapsed, peak_memory
from sunkit_fibril import analysis
from sunkit_fibril.fibrils import metrics

Shape = tuple[int, int]

# Sizes and seeds that nothing was tuned to: (image, scan, frame of a sequence, side of a full disk).
SMALL = ((301, 347), (131, 157), (131, 157), 512)
LARGE = ((1303, 1511), (613, 709), (401, 457), 2048)
FRAMES = 10
# A call that is quicker than this on the large input gets no row.
TRIVIAL_MS = 100

# Each step is Python that may use what earlier ones assigned, and is shown as it is run. A line that starts with ">"
# only prepares an input, and is not timed.
STEPS = {
    "images and fibrils": """
        scene = simulate_fibrils(shape=image_shape, rng=71)
        image = scene.image
        > Path("set/image").mkdir(parents=True); image.save("set/image/frame.fits")
        > corner, center = image.bottom_left_coord, image.center
        > path = image.pixel_to_world([40, 120, 200] * u.pix, [60, 90, 90] * u.pix)
        smap = make_map(image.data, scale=scale)
        read_map("set/image/frame.fits")
        tracing = trace_fibrils(image)
        trace_fibrils(image, method="fibrilnet")
        trace_fibrils(smap, method="threshold")
        tracing.curve(1)
        tracing[1::2]
        tracing.submap(corner, top_right=center)
        halves = tracing.split(1, at=middle(tracing))
        halves.join([1, len(halves)])
        tracing.add(path, snap=True)
        tracing.edit()
        tracing.plot()
        plot_fibrils(tracing, tracing.catalog["length"])
        plot_orientation(tracing)
        plot_uncertainty(tracing, "aleatoric")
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
        plot_angle_comparison(tracing.orientation, scene.orientation)
        disk = simulate_disk(size=disk_side)
        quality = check_disk(disk)
        quality.plot()
        sharpest_disk([disk, disk])
        coalign(image.shift_reference_coord(width, width), image)
        field = orientation_field(image)
        field.plot()
        sun = simulate_filaments(size=disk_side).image
        > sun.save("disk.fits")
        filaments = find_filaments(sun)
        filaments.plot()
        filaments.write("filaments.fits", overwrite=True)
        Filaments.read("filaments.fits")
        > later = find_filaments(simulate_filaments(size=disk_side, elapsed=day).image)
        track_filaments([filaments, later])
    """,
    "spectra": """
        scan = simulate_scan(shape=scan_shape, rng=72)
        > fits.writeto("scan.fits", scan.cube.data, scan.cube.wcs.to_header())
        > wavelengths, finer = scan.cube.axis_world_coords(0)[0], scan.depth.resample(image_shape[::-1] * u.pix)
        cube = make_cube(scan.cube.data, wavelengths, scale=scale)
        read_cube("scan.fits")
        fit = fit_line(scan.cube)
        fit_line(scan.cube, model="voigt")
        align_cube(scan.cube)
        fit.plot()
        fit.plot_spectrum(fit.depth.center)
        fit.write("fit.fits", overwrite=True)
        LineFit.read("fit.fits")
        cores = simulate_scan(shape=scan_shape, emission_core=0.5)
        fit_line(cores.cube, model="reversal")
        clouds = simulate_clouds(shape=scan_shape)
        cloud = fit_cloud(clouds.cube)
        cloud.plot()
        measures = measure_line(cube)
        measures.plot()
        measures.write("measures.fits", overwrite=True)
        LineMeasures.read("measures.fits")
        look = quick_look(cube)
        look.plot()
        moving = simulate_fibril_scan(shape=scan_shape, rng=74)
        > fits.writeto("moving.fits", moving.cube.data, moving.cube.wcs.to_header())
        trace_scan(moving.cube)
        classes = segment_spectra(scan.cube)
        som = SpectralSOM().fit(cube)
        som.predict(cube)
        classes.summary(fit)
        classes.mask([1, 2])
        classes.plot()
        classes.plot_masks()
        classes.plot_profiles()
        classes.plot_contours(finer, [1, 2])
        classes.write("classes.fits", overwrite=True)
        SpectralSegmentation.read("classes.fits")
        sweep = sweep_lattices(cube)
        sweep.plot()
        fit_files("scan.fits", "fitted", overwrite=True)
        segment_files("scan.fits", "segmented", overwrite=True)
        quick_look_files("scan.fits", "looks", overwrite=True)
        trace_scan_files("moving.fits", "scanned", overwrite=True)
    """,
    "analysis and time series": """
        west, north, b_los = scene.magnetic_field()
        potential_field(b_los)
        plot_field(west, north, b_los)
        shear = shear_angle(tracing.orientation, west, north)
        shear_error(tracing.orientation_error, west, north)
        shear_by_fibril(shear, tracing)
        shear_by_region(shear)
        plot_shear(shear, image=image)
        dense, confidence = dense_orientation(tracing.orientation)
        plot_dense_orientation(dense, confidence)
        shear_angle(dense, west, north)
        axial_mean(tracing)
        axial_dispersion(tracing)
        plot_rose(tracing)
        write_centre_lines(tracing, "lines.ecsv", overwrite=True)
        profile = sample_map(tracing, image)
        sample_map(tracing, image, width=width)
        plot_profile(profile)
        radial_deviation(tracing, center)
        order_outwards(tracing, center)
        stack_profiles(tracing, image, center)
        > fibrils = simulate_fibrils(shape=scan_shape, rng=73).image.data
        > on_scan = trace_fibrils(type(scan.depth)(fibrils, scan.depth.meta), method="threshold")
        spectra = sample_cube(on_scan, scan.cube, 1)
        plot_fibril_spectra(spectra)
        catalog_with_spectra(on_scan, fit=fit, segmentation=classes)
        series = simulate_sequence(frames=frames, shape=frame_shape)
        > fits.writeto("series.fits", np.array([frame.data for frame in series.maps])); Path("series").mkdir()
        > for number, frame in enumerate(series.maps): frame.save(f"series/{number:02}.fits")
        align_frames(series.maps)
        read_sequence("series.fits", scale=scale)
        tracks = track_fibrils(series.maps)
        tracks.plot()
        tracks.write("tracks.fits", overwrite=True)
        FibrilTracks.read("tracks.fits")
        lifetime_distribution(tracks)
        plot_lifetimes(tracks)
        cut = time_distance(tracks, series.maps, longest(tracks), direction="along")
        plot_time_distance(cut)
        fit_tip(cut)
        fit_oscillation(tracks, longest(tracks))
        fit_oscillations(tracks)
        plot_motion(tracks, longest(tracks))
        animate_tracks(tracks, series.maps).save("tracks.gif", "pillow")
    """,
}
COMMANDS = [
    "trace set/image/frame.fits --overwrite",
    "trace-scan moving.fits --overwrite",
    "track series --overwrite",
    "filaments disk.fits --overwrite",
    "fit scan.fits --overwrite",
    "quicklook scan.fits --overwrite",
    "segment scan.fits --overwrite",
]
# Their time does not depend on an input's size.
COMMANDS_ONCE = ["train set -o m.safetensors --steps 1 --overwrite", "demo"]
PLOTS = (sf.visualization.analysis, sf.visualization.movie, sf.visualization.tracing, sf.visualization.tracks)
MODULES = (sf, sf.data, analysis, metrics, *PLOTS)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def prepare(image_shape: Shape, scan_shape: Shape, frame_shape: Shape, disk_side: int) -> dict:
    """Return the names that the steps start with."""
    return PUBLIC | {
        "image_shape": image_shape,
        "scan_shape": scan_shape,
        "frame_shape": frame_shape,
        "disk_side": disk_side,
        "frames": FRAMES,
        "scale": 0.1 * u.arcsec / u.pix,
        "day": 1 * u.day,
        "width": 0.5 * u.arcsec,
        "u": u,
        "np": np,
        "fits": fits,
        "Path": Path,
        "middle": lambda tracing: (curve := tracing.curve(1))[len(curve) // 2],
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


def run_command(command: str, *, compile_afresh: bool = False) -> ColdRun:
    code = f"import sys; from sunkit_fibril.__main__ import run; sys.argv[1:] = {command.split()}; assert run() == 0"
    return cold_run(code, compile_afresh=compile_afresh)


def measure_all(size: tuple) -> Iterator[tuple[str, tuple[float, float]]]:
    names = prepare(*size)
    for group in STEPS:
        for step in steps(group):
            if step.startswith(">"):
                exec(step[1:].strip(), names)
            else:
                yield step, measure(step, names, warm_up=size == SMALL)
    for command in [*COMMANDS, *(COMMANDS_ONCE if size == SMALL else [])]:
        result = run_command(command)
        yield command, (result.seconds, round(result.megabytes))


def start_up() -> Table:
    sf.data.simulate_fibrils(shape=(720, 720), rng=75).image.save("frame.fits")
    trace = "trace frame.fits --overwrite"
    imports = cold_run("import sunpy.map, torch").seconds
    seconds = {
        "``import sunpy.map, torch``": imports,
        "``import sunkit_fibril``": cold_run("import sunkit_fibril").seconds,
        "``sunkit-fibril --help``": cold_run("from sunkit_fibril.cli import main; main(['--help'])").seconds,
        "The first ``sunkit-fibril trace`` after installing": run_command(trace, compile_afresh=True).seconds,
        "Each later ``sunkit-fibril trace``": run_command(trace).seconds,
    }
    return Table(
        "Start-up",
        ["Whole process", "Seconds", "Over the import of sunpy.map and torch"],
        [[name, took, f"{took / imports:.2f}"] for name, took in seconds.items()],
        "The image has 720 x 720 pixels. The first command starts with an empty cache of compiled code.",
    )


def run() -> list[Table]:
    plt.switch_backend("agg")
    figures = []
    for size in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            figures.append({})
            for call, measured in measure_all(size):
                # If a later call fails, the figures so far are not lost.
                print(call, *measured, file=sys.stderr, flush=True)
                figures[-1][call] = measured

    def rows(calls: list[str]) -> list[list]:
        shown = [re.sub(r"^[\w, ]+ = |, overwrite=True| --overwrite", "", call) for call in calls]
        return [
            [f"``{text}``", *(figure for found in figures for figure in found.get(call, ("", "")))]
            for text, call in zip(shown, calls, strict=True)
        ]

    image, scan, frame = (
        " and ".join(f"{rows} x {columns}" for rows, columns in pair) for pair in zip(SMALL[:3], LARGE[:3], strict=True)
    )
    timed = "".join(STEPS.values())
    # The methods named plot call the others.
    left_out = [
        f"``{name}``"
        for name, value in PUBLIC.items()
        if inspect.isfunction(value) and f"{name}(" not in timed and not name.startswith("plot_")
    ]
    notes = [
        f"Simulated images of {image} pixels, and disks {SMALL[3]} and {LARGE[3]} pixels wide. Each time is that of "
        "one warm call, with its plot drawn, and MB is the most that it adds to the process. Calls that take under "
        f"{TRIVIAL_MS} ms on the large input are not listed.",
        f"Simulated scans of {scan} pixels. The outlines are drawn over a Map as large as the images.",
        f"The same images and scans, and {FRAMES} frames of {frame} pixels. Not timed: {', '.join(left_out)}.",
    ]
    columns = ["Call", "Small, ms", "MB", "Large, ms", "MB"]
    slow = {step for step, (milliseconds, _) in figures[1].items() if milliseconds >= TRIVIAL_MS}
    tables = [
        Table(f"Calls: {group}", columns, rows([step for step in steps(group) if step in slow]), note)
        for group, note in zip(STEPS, notes, strict=True)
    ]
    columns = ["``sunkit-fibril``", "Small, s", "MB", "Large, s", "MB"]
    note = "The whole process, with its imports, on the same inputs."
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return [*tables, Table("Commands", columns, rows([*COMMANDS, *COMMANDS_ONCE]), note), start_up()]
