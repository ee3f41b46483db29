"""The ``track`` verb: a folder of images or tracings to one file of tracks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib import animation
from matplotlib.figure import Figure

from sunkit_fibril.analysis.tracking.lifetimes import estimate_lifetimes
from sunkit_fibril.analysis.tracking.series import FrameSeries
from sunkit_fibril.analysis.tracking.track import track_fibrils
from sunkit_fibril.io.atomic import atomic_write, check_writable, protect_inputs
from sunkit_fibril.visualization._saving import render_plot
from sunkit_fibril.visualization.movie import animate_tracks

_READING = ("time_pattern", "cadence", "scale", "hdu", "plane")


def run(
    inputs: list[Path],
    output: Path = Path("tracks.fits"),
    plot: bool = False,
    movie: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Iterator[str]:
    """Track the frames and write the files, whose names are checked before the work starts. Yields a summary."""
    output = output / "tracks.fits" if output.is_dir() else output
    if output.suffix.lower() != ".fits":
        raise ValueError(f"The output {output} is neither a folder that exists nor a name that ends in .fits.")
    picture, writer = output.with_suffix(".png"), "pillow" if movie and movie.suffix.lower() == ".gif" else "ffmpeg"
    if movie and not (movie.suffix.lower() in (".gif", ".mp4") and animation.writers.is_available(writer)):
        raise ValueError(f"The movie {movie} must end in .gif or, if FFmpeg is installed, in .mp4.")
    files = [check_writable(path, overwrite=overwrite) for path in (output, plot and picture, movie) if path]
    series = FrameSeries(inputs, **{name: options.pop(name) for name in _READING if name in options})
    protect_inputs(files, series.paths)

    tracks = track_fibrils(series, **options)
    tracks.write(output, overwrite=overwrite)
    if plot:
        with atomic_write(picture, overwrite=overwrite) as draft:
            draft.write_bytes(render_plot(tracks))
    if movie:
        with atomic_write(movie, overwrite=overwrite) as draft:
            animate_tracks(tracks, series, figure=Figure()).save(draft, writer=writer, dpi=150)
    lifetimes = estimate_lifetimes(tracks)
    low, high = lifetimes.interval.value
    median = f"The median lifetime is {lifetimes.median:.0f}, with a 95% interval from {low:.0f} to {high:.0f} s."
    yield f"{len(tracks)} tracks in {len(series)} frames: {', '.join(map(str, files))}"
    yield lifetimes.problem or median
