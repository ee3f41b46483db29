"""Link the fibrils of a time series into tracks."""

from collections.abc import Iterable, Sequence
from typing import Any

import astropy.units as u
import numpy as np
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril.analysis.tracking.frames import as_frames, frame_grids, frame_times
from sunkit_fibril.analysis.tracking.linking.linker import Linker
from sunkit_fibril.analysis.tracking.linking.matching import Limits
from sunkit_fibril.analysis.tracking.linking.views import FrameView, as_points, centre_of
from sunkit_fibril.analysis.tracking.result import FibrilTracks
from sunkit_fibril.analysis.tracking.sharpness import sharp_frames
from sunkit_fibril.analysis.tracking.tables import CATALOG_COLUMNS, Motions, frame_table, track_table
from sunkit_fibril.fibrils.editing.extraction import working_pixel
from sunkit_fibril.fibrils.preprocess import FRAMES_FOR_SCALE
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.trace import natural_min_width, trace_fibrils
from sunkit_fibril.fibrils.working_image import MIN_WIDTH_PIXELS

_DISTANCE_ARCSEC, _DISTANCE_PIXELS = 0.8, 4
_GAP_CADENCES = 12.5


def track_fibrils(
    sequence: MapSequence | Iterable[GenericMap | FibrilTracing],
    *,
    times: Any = None,
    min_probability: float = 0.5,
    max_shift: u.Quantity = 3 * u.arcsec,
    max_distance: u.Quantity | None = None,
    max_angle: u.Quantity = 20 * u.deg,
    min_overlap: float = 0.5,
    max_gap: u.Quantity | None = None,
    **options: Any,
) -> FibrilTracks:
    """
    Trace a time series, and link its fibrils from frame to frame.

    Frames are compared in the coordinates of the first, after removing the solar rotation, pointing errors, a
    turn of the field and the distortion by the seeing. Two fibrils are linked if their places and the images along
    them agree better than those of chance pairs do. Missing and blurred frames end no fibril's life.

    Parameters
    ----------
    sequence : `~sunpy.map.MapSequence`, `FrameSeries`, or list of Maps or of `~sunkit_fibril.FibrilTracing`
        The frames, in order. Their grids may differ. Maps are traced one at a time.
    times : time-like or `~astropy.units.Quantity`, optional
        The time of each frame, in place of those in the headers: dates, or offsets such as ``[0, 33, 66] * u.s``.
    min_probability : float, optional
        The ``link_probability`` that a link must reach.
    max_shift : `~astropy.units.Quantity`, optional
        The largest jump in pointing between frames. Pass zero for frames that are already co-aligned and
        destretched; neither the pointing nor the seeing is then corrected.
    max_distance : `~astropy.units.Quantity`, optional
        How far a fibril may move sideways between sightings; the further it does, the better the rest must match.
        By default 0.8 arcsec, or 4 pixels if that is more.
    max_angle : `~astropy.units.Quantity`, optional
        How far it may turn.
    min_overlap : float, optional
        The fraction of the shorter of two sightings that must be within those limits of the other.
    max_gap : `~astropy.units.Quantity`, optional
        The longest time between sightings. By default 12.5 times the median cadence. Within that time, a fibril may
        be missed in two sharp frames in a row; frames that are missing or blurred do not count.
    **options
        For `~sunkit_fibril.trace_fibrils`. One ``min_width`` serves all frames, by default the median of five.

    Returns
    -------
    FibrilTracks

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_sequence
    >>> maps = simulate_sequence(frames=4, shape=(128, 128)).maps
    >>> track_fibrils(maps, method="threshold").catalog["span"].max()
    <Quantity 60. s>
    """
    frames = as_frames(sequence, "sequence")
    grids = frame_grids(frames, "sequence")
    when = frame_times(frames, grids, times)
    seconds = (when - when[0]).sec.round(6)
    if options and all(isinstance(frame, FibrilTracing) for frame in frames):
        raise TypeError(f"The frames are already traced, so {', '.join(options)} would have no effect; leave it out.")
    if not 0 < min_probability <= 1:
        raise ValueError(f"min_probability is {min_probability}; give a probability above 0 and up to 1.")
    if not 0 < min_overlap <= 1:
        raise ValueError(f"min_overlap is {min_overlap}; give a fraction above 0 and up to 1.")
    if max_distance is None:
        max_distance = max(_DISTANCE_ARCSEC, _DISTANCE_PIXELS * max(grid.pixel_size for grid in grids)) * u.arcsec
    if max_gap is None:
        max_gap = _GAP_CADENCES * np.median(np.diff(seconds)) * u.s
    limits = Limits(
        max_shift=positive_value(max_shift, u.arcsec, "max_shift", allow_zero=True),
        max_distance=positive_value(max_distance, u.arcsec, "max_distance"),
        max_angle=min(positive_value(max_angle, u.rad, "max_angle"), np.pi / 2),
        min_overlap=min_overlap,
        max_gap=positive_value(max_gap, u.s, "max_gap"),
        min_probability=min_probability,
    )
    if options.get("min_width") is None:
        options["min_width"] = _usual_width(frames, options)
    pixel = positive_value(options["min_width"], u.arcsec, "min_width") / MIN_WIDTH_PIXELS
    resolution = max(pixel, *(grid.pixel_size for grid in grids))

    sharp = sharp_frames(frames, grids, resolution)
    linker, catalogs, fields = Linker(limits, resolution), [], []
    with progress_bar(len(frames), "Tracking", unit="frame") as bar:
        for index, frame in enumerate(frames):
            tracing = frame if isinstance(frame, FibrilTracing) else trace_fibrils(frame, **options)
            view = FrameView(tracing, grids[0], resolution)
            fields.append([as_points(view.mesh).min(axis=0), as_points(view.mesh).max(axis=0)])
            if np.any(np.max(fields[-2:], axis=0)[0] > np.min(fields[-2:], axis=0)[1]):
                raise ValueError(
                    f"Frames {index - 1} and {index} do not overlap on the Sun; check their pointing and dates."
                )
            linker.add(view, seconds[index], bool(sharp[index]))
            order = np.argsort(tracing.catalog["label"])
            catalogs.append({name: tracing.catalog[name][order] for name in CATALOG_COLUMNS})
            bar.update()

    motions = Motions(linker.sightings, linker.alignments, centre_of(grids[0]))
    pointings = motions.pointings
    references = [frame.reference for index, frame in enumerate(linker.alignments) if frame.anchor != index]
    corrected = 2 * references.count(None) < len(references)
    if not corrected:
        # Either the headers are right, or the telescope follows the solar rotation and they do not say so.
        middles = np.mean(fields, axis=1) @ [1, 1j]
        pointings = min(0 * middles, middles - middles[0], key=motions.summed_displacement)
    elif 2 * references.count("background") < len(references):
        drift = np.polyfit(seconds, pointings, 1)[0] * seconds
        pointings = pointings if motions.shows_jitter(drift) else drift
    frame_rows = frame_table(linker.sightings, linker.alignments, when, pointings, sharp)
    sighting_rows = motions.table(catalogs, frame_rows, pointings, resolution if corrected else None)
    catalog = track_table(sighting_rows, frame_rows, grids[0], linker.lives.finish(), motions.slit_spacing())
    return FibrilTracks(catalog, sighting_rows, frame_rows, grids[0], limits._asdict() | {"corrected": corrected})


def _usual_width(frames: Sequence[Any], options: dict[str, Any]) -> u.Quantity:
    """Return the median ``min_width`` of a few frames: that at which they were traced, or would be on their own."""
    chosen = (frames[index] for index in np.unique(np.linspace(0, len(frames) - 1, FRAMES_FOR_SCALE).astype(int)))
    widths = [
        MIN_WIDTH_PIXELS * working_pixel(frame) * u.arcsec
        if isinstance(frame, FibrilTracing)
        else natural_min_width(frame, options)
        for frame in chosen
    ]
    return np.median(u.Quantity(widths))
