"""Trace, fit or segment many files."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sunkit_fibril as sf
from sunkit_fibril._utils.errors import OptionNeededError
from sunkit_fibril.batch.naming import Inputs, plan_frames, plan_results
from sunkit_fibril.batch.report import BatchReport, check_table_path, write_hek, write_summary
from sunkit_fibril.batch.schedulers import Workers, run_job
from sunkit_fibril.batch.stamps import digest, file_digest
from sunkit_fibril.batch.task import Job
from sunkit_fibril.io.cubes.wavelength_lists import read_wavelengths
from sunkit_fibril.io.files import existing_file
from sunkit_fibril.io.sequences import read_frame
from sunkit_fibril.io.suffixes import CUBE_SUFFIXES, IMAGE_SUFFIXES
from sunkit_fibril.quality.result import REASONS_KEY

_SHIPPED_WEIGHTS = Path(__file__).parents[1] / "data" / "weights"


def trace_files(
    inputs: Inputs,
    output: str | os.PathLike = ".",
    *,
    plot: bool = False,
    contents: Literal["all", "no-image", "catalog"] = "all",
    summary: str | os.PathLike | None = None,
    time_pattern: str | None = None,
    overwrite: bool = False,
    workers: Workers = 1,
    scheduler: Any = None,
    **options: Any,
) -> BatchReport:
    """
    Trace the fibrils in many images, and write each result as ``NAME.fibrils.fits``.

    A bad file is reported and does not stop the rest, and a full disk that `check_disk` refuses is skipped. To complete
    an interrupted run, make the same call again. Images with one pixel size get one ``min_width``, which is
    that of the results already there, or else the median of the first five.

    Parameters
    ----------
    inputs : path-like or list of path-like
        Files, and folders to search for them. Each frame of a file that holds a time series gets a result of its own,
        as in ``NAME.0007.fibrils.fits``.
    output : path-like, optional
        The folder for the results, or a name ending in ``.fits`` if there is one input.
    plot : bool, optional
        Also write a quick-look PNG of each result.
    contents : {"all", "no-image", "catalog"}, optional
        What to store. "no-image" leaves the input image out, as ``FibrilTracing.write(keep_image=False)`` does.
        "catalog" writes only the catalog, as ``NAME.catalog.fits``, which `astropy.table.QTable.read` opens.
    summary : path-like, optional
        Also write `BatchReport.summary` to this CSV file. An earlier summary is replaced.
    time_pattern : str, optional
        Where the date and time stand in the names of the files, as in ``"%Y%m%d%H%M%S"``. They replace those of the
        headers. The option ``date`` does the same for a single file.
    overwrite : bool, optional
        Compute every result again, and replace any file that has its name. By default, a result that is up to date is
        kept. One that is out of date is renamed before the new one is written. No other file is ever replaced.
    workers : int or "auto", optional
        How many files to work on at a time, each in its own process. "auto" chooses from the cores, the memory and the
        number of files. A script that asks for several must make the call under ``if __name__ == "__main__":``.
    scheduler : `distributed.Client` or str, optional
        A Dask client, or the address of a scheduler. The files are then sent to that cluster. The default is the
        current client, if there is one.
    **options
        Options of `read_map` and `trace_fibrils`.

    Returns
    -------
    `BatchReport`

    Examples
    --------
    >>> import tempfile
    >>> import sunkit_fibril as sf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sf.data.simulate_fibrils(shape=(96, 96)).image.save(f"{folder}/frame.fits")
    ...     sf.trace_files(folder, f"{folder}/traced", method="threshold")
    ...     sf.trace_files(folder, f"{folder}/traced", method="threshold")
    <BatchReport: 1 written, 0 already up to date, 0 failed>
    <BatchReport: 0 written, 1 already up to date, 0 failed>
    """
    from sunkit_fibril.batch.shared_scale import share_scale
    from sunkit_fibril.fibrils.trace import natural_min_width

    if contents not in ("all", "no-image", "catalog") or (plot and contents == "catalog"):
        raise ValueError(f"contents is {contents!r}; choose 'all', 'no-image' or 'catalog', which has no plot.")
    product = "catalog" if contents == "catalog" else "fibrils"
    read, trace = _share_options(options, sf.read_map, sf.trace_fibrils)
    plan, read = _plan_images(inputs, output, product, read, time_pattern)
    trace, recipe = _with_located_model(trace)
    trace = share_scale(plan, read, trace, natural_min_width, overwrite)
    options_digest, uses_torch = digest([read.keywords, recipe, contents]), recipe["method"] != "threshold"
    job = Job(product, read, trace, sf.FibrilTracing.read, options_digest, plot, overwrite, uses_torch, contents)
    return _run(plan, job, scheduler, workers, summary)


def filament_files(
    inputs: Inputs,
    output: str | os.PathLike = ".",
    *,
    plot: bool = False,
    summary: str | os.PathLike | None = None,
    hek: str | os.PathLike | None = None,
    time_pattern: str | None = None,
    overwrite: bool = False,
    workers: Workers = 1,
    scheduler: Any = None,
    **options: Any,
) -> BatchReport:
    """
    Find the filaments in many images, and write each result as ``NAME.filaments.fits``.

    Parameters
    ----------
    inputs, output, plot, summary, time_pattern, overwrite, workers, scheduler
        As in `trace_files`.
    hek : path-like, optional
        Also write the `Filaments.hek_catalog` of all the images to this CSV file. An earlier such table is replaced.
    **options
        Options of `read_map` and `find_filaments`.

    Returns
    -------
    `BatchReport`

    Examples
    --------
    >>> import tempfile
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> disk = sf.data.simulate_filaments(size=400, count=2).image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     disk.submap([110, 70] * u.pix, top_right=[215, 305] * u.pix).save(f"{folder}/frame.fits")
    ...     sf.filament_files(folder, f"{folder}/found")
    <BatchReport: 1 written, 0 already up to date, 0 failed>
    """
    read, find = _share_options(options, sf.read_map, sf.find_filaments)
    plan, read = _plan_images(inputs, output, "filaments", read, time_pattern)
    recipe = digest([read.keywords, find.keywords, file_digest(_SHIPPED_WEIGHTS / "filaments.safetensors")])
    table = None if hek is None else check_table_path(hek, "hek", overwrite=overwrite)
    if table and summary and str(table.resolve()).lower() == str(Path(summary).expanduser().resolve()).lower():
        raise ValueError(f"summary and hek are both {str(table)!r}; give each table a name of its own.")
    job = Job("filaments", read, find, sf.Filaments.read, recipe, plot, overwrite, True)
    report = _run(plan, job, scheduler, workers, summary)
    if table and report.results:
        write_hek([sf.Filaments.read(path).hek_catalog() for path in report.results.values()], table)
    return report


def trace_scan_files(
    inputs: Inputs,
    output: str | os.PathLike = ".",
    *,
    plot: bool = False,
    overwrite: bool = False,
    workers: Workers = 1,
    scheduler: Any = None,
    **options: Any,
) -> BatchReport:
    """
    Trace the fibrils in many scans, and write each result as ``NAME.fibrils.fits``.

    All the scans get one zero of velocity, as in `fit_files`.

    Parameters
    ----------
    inputs, output, plot, overwrite, workers, scheduler
        As in `trace_files`.
    **options
        Options of `read_cube` and `trace_scan`.

    Returns
    -------
    `BatchReport`

    Examples
    --------
    >>> import tempfile
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> cube = sf.data.simulate_fibril_scan(shape=(64, 64)).cube
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fits.writeto(f"{folder}/scan.fits", cube.data, cube.wcs.to_header())
    ...     sf.trace_scan_files(folder, folder)
    <BatchReport: 1 written, 0 already up to date, 0 failed>
    """
    from sunkit_fibril.analysis.scans.trace import natural_scan_width
    from sunkit_fibril.batch.shared_scale import share_scale
    from sunkit_fibril.batch.shared_zero import share_zero

    read, trace = _share_options(options, sf.read_cube, sf.trace_scan)
    trace, recipe = _with_located_model(trace)
    plan = _plan_scans(inputs, output, "fibrils", options)
    trace = share_scale(plan, read, trace, natural_scan_width, overwrite)
    # Finding the zero needs no tracing.
    measure = partial(sf.measure_line, **{name: recipe[name] for name in ("window", "normalise_planes")})
    analyse, zeros = share_zero(list(plan), read, trace, measure)
    stamped = digest([read.keywords, recipe, zeros])
    job = Job("fibrils", read, analyse, sf.FibrilTracing.read, stamped, plot, overwrite, True)
    return _run(plan, job, scheduler, workers)


def fit_files(
    inputs: Inputs,
    output: str | os.PathLike = ".",
    *,
    model: str = "gaussian",
    model_free: bool = False,
    plot: bool = False,
    overwrite: bool = False,
    workers: Workers = 1,
    scheduler: Any = None,
    **options: Any,
) -> BatchReport:
    """
    Fit the line in many scans, and write each result as ``NAME.lines.fits``.

    Unless ``rest_wavelength`` is given or the files state one, the zero of velocity is measured in the first usable
    scan and used for all of them. Every result records it.

    Parameters
    ----------
    inputs, output, plot, overwrite, workers, scheduler
        As in `trace_files`.
    model : {"gaussian", "voigt", "reversal", "cloud"}, optional
        The first three are the models of `fit_line`. "cloud" calls `fit_cloud`, and writes ``NAME.cloud.fits``.
    model_free : bool, optional
        Call `measure_line` instead of `fit_line`, and write ``NAME.measures.fits``.
    **options
        Options of `read_cube`, and of `fit_line`, `fit_cloud` or `measure_line`.

    Returns
    -------
    `BatchReport`

    Examples
    --------
    >>> import tempfile
    >>> import astropy.units as u
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> cube = sf.data.simulate_scan(shape=(24, 24)).cube
    >>> (wavelengths,) = cube.axis_world_coords(0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fits.writeto(f"{folder}/scan.fits", cube.data)
    ...     sf.fit_files(folder, folder, wavelengths=wavelengths, scale=0.1 * u.arcsec / u.pix)
    <BatchReport: 1 written, 0 already up to date, 0 failed>
    """
    from sunkit_fibril.batch.shared_zero import share_zero

    if model not in ("gaussian", "voigt", "reversal", "cloud") or (model_free and model != "gaussian"):
        raise ValueError(
            f"model must be 'gaussian', 'voigt', 'reversal' or 'cloud', and without model_free; it is {model!r}."
        )
    kinds: dict[str, tuple[Any, Any]] = {
        "lines": (sf.fit_line, sf.LineFit),
        "measures": (sf.measure_line, sf.LineMeasures),
        "cloud": (sf.fit_cloud, sf.CloudFit),
    }
    function, result = kinds[product := "measures" if model_free else "cloud" if model == "cloud" else "lines"]
    read, fit = _share_options(options | ({"model": model} if product == "lines" else {}), sf.read_cube, function)
    plan = _plan_scans(inputs, output, product, options)
    analyse, zeros = share_zero(list(plan), read, fit, fit)
    recipe = digest([product, read.keywords, fit.keywords, zeros])
    job = Job(product, read, analyse, result.read, recipe, plot, overwrite)
    return _run(plan, job, scheduler, workers)


def quick_look_files(
    inputs: Inputs,
    output: str | os.PathLike = ".",
    *,
    overwrite: bool = False,
    workers: Workers = 1,
    scheduler: Any = None,
    **options: Any,
) -> BatchReport:
    """
    Make a colour picture of many scans, and write each as ``NAME.quicklook.png`` and ``NAME.quicklook.fits``.

    Parameters
    ----------
    inputs, output, overwrite, workers, scheduler
        As in `trace_files`.
    **options
        Options of `read_cube` and `quick_look`.

    Returns
    -------
    `BatchReport`

    Examples
    --------
    >>> import tempfile
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> cube = sf.data.simulate_scan(shape=(24, 24)).cube
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fits.writeto(f"{folder}/scan.fits", cube.data, cube.wcs.to_header())
    ...     sf.quick_look_files(folder, folder)
    <BatchReport: 1 written, 0 already up to date, 0 failed>
    """
    read, look = _share_options(options, sf.read_cube, sf.quick_look)
    job = Job("quicklook", read, look, sf.QuickLook.read, digest([read.keywords, look.keywords]), True, overwrite)
    return _run(_plan_scans(inputs, output, job.product, options), job, scheduler, workers)


def segment_files(
    inputs: Inputs,
    output: str | os.PathLike = ".",
    *,
    som: "sf.SpectralSOM | str | os.PathLike | None" = None,
    plot: bool = False,
    overwrite: bool = False,
    workers: Workers = 1,
    scheduler: Any = None,
    **options: Any,
) -> BatchReport:
    """
    Segment many scans with one SOM, and write each result as ``NAME.classes.fits``.

    Parameters
    ----------
    inputs, output, plot, overwrite, workers, scheduler
        As in `trace_files`.
    som : `SpectralSOM` or path-like, optional
        A trained SOM, its file, or the file of a segmentation. By default one is trained here, on up
        to eight scans spread evenly through the inputs.
    **options
        Options of `read_cube` and, without ``som``, of `SpectralSOM`.

    Returns
    -------
    `BatchReport`

    Examples
    --------
    >>> import tempfile
    >>> import astropy.units as u
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> cubes = [sf.data.simulate_scan(shape=(24, 24), rng=seed).cube for seed in (0, 1)]
    >>> (wavelengths,) = cubes[0].axis_world_coords(0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for number, cube in enumerate(cubes):
    ...         fits.writeto(f"{folder}/scan_{number}.fits", cube.data)
    ...     sf.segment_files(folder, folder, shape=(2, 2), wavelengths=wavelengths, scale=0.1 * u.arcsec / u.pix)
    <BatchReport: 2 written, 0 already up to date, 0 failed>
    """
    from sunkit_fibril.batch.shared_som import train_shared_som

    read, untrained = _share_options(options, sf.read_cube, sf.SpectralSOM)
    plan = _plan_scans(inputs, output, "classes", options)
    if som is None:
        som = train_shared_som(list(plan), read, untrained.keywords)
    elif training := sorted(options.keys() & untrained.keywords.keys()):
        raise ValueError(f"som is already trained, so {', '.join(training)} would have no effect. Leave one out.")
    elif not isinstance(som, sf.SpectralSOM):
        som = sf.SpectralSOM.read(som)
    recipe = digest([read.keywords, som.fingerprint])
    job = Job("classes", read, som.predict, sf.SpectralSegmentation.read, recipe, plot, overwrite)
    return _run(plan, job, scheduler, workers)


def _with_located_model(trace: partial) -> tuple[partial, dict[str, Any]]:
    """Return a function that has the option ``model``, and the options and weights that decide its result."""
    if trace.keywords["model"] is None:
        return trace, trace.keywords | {"model": [*map(file_digest, sorted(_SHIPPED_WEIGHTS.glob("*.safetensors")))]}
    # Workers have their own current folder, and what counts is the model's content, not its name.
    model = existing_file(trace.keywords["model"]).absolute()
    return partial(trace, model=model), trace.keywords | {"model": file_digest(model)}


def _plan_images(
    inputs: Inputs, output: str | os.PathLike, product: str, read: partial, time_pattern: str | None
) -> tuple[dict[Path, Path], partial]:
    """Return the plan, and a reader that gives each image the time in its name if there is a ``time_pattern``."""
    plan = plan_results(inputs, output, product, IMAGE_SUFFIXES)
    plan = plan_frames(plan, product, read.keywords["hdu"], read.keywords["plane"])
    if read.keywords["date"] is not None and (len(plan) > 1 or time_pattern is not None):
        raise OptionNeededError(
            "date is the time of one image, so it cannot serve for several, or beside time_pattern. Say where the time "
            "stands in the file names instead, as in time_pattern='%Y%m%d%H%M%S'.",
            "time_pattern",
        )
    if time_pattern is not None and not re.search("%[Yy]", time_pattern):
        raise ValueError(f"time_pattern is {time_pattern!r}, which has no year; it must give the whole date.")
    return plan, partial(read_frame, time_pattern=time_pattern, **read.keywords)


def _plan_scans(inputs: Inputs, output: str | os.PathLike, product: str, options: Mapping) -> dict[Path, Path]:
    return plan_results(inputs, output, product, CUBE_SUFFIXES, stacked=options.get("wavelength_card") is not None)


def _share_options(options: Mapping[str, Any], *functions: Callable[..., Any]) -> list[partial]:
    """Bind each function to all its options, those not given at their defaults."""
    if isinstance(options.get("wavelengths"), str | os.PathLike):
        # Workers have their own current folder, and what counts is the list's content, not its name.
        options = {**options, "wavelengths": read_wavelengths(options["wavelengths"])}
    bound = []
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        keywords = {
            each.name: options.get(each.name, each.default) for each in parameters if each.default is not each.empty
        }
        bound.append(partial(function, **keywords))
    accepted = [name for function in bound for name in function.keywords]
    if unknown := [name for name in options if name not in accepted]:
        raise TypeError(f"There is no option {unknown[0]!r}. Choose from {', '.join(accepted)}.")
    return bound


def _run(plan: Mapping[Path, Path], job: Job, scheduler: Any, workers: Workers, summary: Any = None) -> BatchReport:
    table = None if summary is None else check_table_path(summary, "summary", overwrite=job.overwrite)
    outcomes = run_job(plan, job, scheduler, workers)
    counted = {"fibrils": "fibrils", "catalog": "fibrils", "filaments": "filaments"}.get(job.product, "")
    refused = {source: cards for source in plan if (cards := outcomes[source].skipped)}
    report = BatchReport(
        results={source: plan[source] for source in plan if not (outcomes[source].failure or source in refused)},
        kept=[source for source in plan if outcomes[source].kept],
        set_aside={source: earlier for source in plan if (earlier := outcomes[source].set_aside)},
        failures={source: cause for source in plan if (cause := outcomes[source].failure)},
        remedies={source: options for source in plan if (options := outcomes[source].remedies)},
        skipped={source: cards[REASONS_KEY] for source, cards in refused.items()},
        _frames={source: refused.get(source, {}) for source in plan} if counted else None,
        _counted=counted,
    )
    if table:
        write_summary(report.summary(), table)
    return report
