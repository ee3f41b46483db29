"""A time series that stays on disk, and is read one frame at a time."""

import os
import re
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.time import Time
from sunpy.map import GenericMap

from sunkit_fibril._utils.errors import TimesError
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.io.results import is_result, kind_of_result
from sunkit_fibril.io.sequences import frame_names, read_frame, split_frame_name, time_in_name
from sunkit_fibril.io.suffixes import IMAGE_SUFFIXES, sort_by_name

_Path = str | os.PathLike[str]


class FrameSeries(Sequence[GenericMap | FibrilTracing]):
    """
    Files of images or of tracings, in order of time. A frame is in memory only while it is in use.

    Pass it in place of a list of Maps to `track_fibrils`, to `time_distance` or to a movie.

    Parameters
    ----------
    inputs : path-like, or list of them
        A folder, or files. Of a folder, the stored tracings are taken if it has any, and otherwise the images. A file
        may hold many frames, in any form that `~sunkit_fibril.read_sequence` takes.
    time_pattern : str, optional
        Where the time stands in the name of each file, in the codes of `~datetime.datetime.strptime`, such as
        ``"%Y%m%d_%H%M%S"``. It need not cover the rest of the name. By default the times are those of the headers.
    cadence : `~astropy.units.Quantity`, optional
        The time between frames that have no times at all. They are then taken in the order given or, in a folder,
        in the order of the numbers in their names.
    scale, hdu, plane : optional
        As for `~sunkit_fibril.read_map`, or for `~sunkit_fibril.read_sequence` if a file holds many frames.

    Attributes
    ----------
    times : `~astropy.time.Time` or `~astropy.units.Quantity`
        Their times, or with ``cadence`` their offsets from the first.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> folder = getfixture("tmp_path")
    >>> for index, smap in enumerate(sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps):
    ...     smap.save(folder / f"frame{index}.fits")
    >>> FrameSeries(folder).times[-1].isot
    '2020-06-06T12:00:40.000'
    """

    def __init__(
        self,
        inputs: _Path | Iterable[_Path],
        *,
        time_pattern: str | None = None,
        cadence: u.Quantity | None = None,
        scale: u.Quantity | None = None,
        hdu: int | str | None = None,
        plane: int | tuple[int, ...] | None = None,
    ) -> None:
        if time_pattern is not None and cadence is not None:
            raise TypeError("Give either time_pattern or cadence, not both.")
        given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        files = [file for path in given for file in _files(Path(path).expanduser())]
        self._frames = [
            name for file in files for name in ([file] if is_result(file) else frame_names(file, hdu, plane))
        ]
        if len(self) < 2:
            raise ValueError(f"There are {len(self)} images or tracings in {inputs}; a time series needs two or more.")
        self._reading: dict[str, Any] = {"scale": scale, "hdu": hdu, "plane": plane}
        # With its whole date, a picture of the whole disk gets its scale from the limb.
        self._date_pattern = time_pattern if re.search("%[Yy].*%d|%d.*%[Yy]|%[Yy].*%j", time_pattern or "") else None
        times = None if time_pattern is None else [time_in_name(path, time_pattern) for path in self.paths]
        self.grids = [frame.grid if isinstance(frame, FibrilTracing) else SkyGrid.from_map(frame) for frame in self]
        if cadence is not None:
            self.times = np.arange(len(self)) * positive_value(cadence, u.s, "cadence") * u.s
            return
        if times is None and (
            undated := [p for p, grid in zip(self.paths, self.grids, strict=True) if not grid.has_date]
        ):
            raise TimesError(
                f"{undated[0]} has no date. Say where the time stands in the file names, as in "
                "time_pattern='%Y%m%d_%H%M%S', or give the cadence."
            )
        when = Time([grid.date for grid in self.grids]) if times is None else Time(times)
        order = when.argsort()
        self.times = when[order]
        self._frames, self.grids = [self._frames[i] for i in order], [self.grids[i] for i in order]
        if (same := np.flatnonzero((self.times[1:] - self.times[:-1]).sec < 1e-6)).size:
            raise TimesError(
                f"{self._frames[same[0]]} and {self._frames[same[0] + 1]} have the same time. Give one frame for "
                "each time, at one wavelength; if the times are wrong or missing, give time_pattern or cadence."
            )

    @property
    def paths(self) -> list[Path]:
        """The file of each frame."""
        return [split_frame_name(name)[0] for name in self._frames]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = copy(self)
            part._frames, part.grids, part.times = self._frames[index], self.grids[index], self.times[index]
            return part
        if is_result(name := self._frames[index]):
            return FibrilTracing.read(name)
        date = None if self._date_pattern is None else time_in_name(name, self._date_pattern)
        return read_frame(name, date=date, **self._reading)

    def __repr__(self) -> str:
        return f"<FrameSeries of {len(self)} frames>"


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if file.name.lower().endswith(IMAGE_SUFFIXES) and file.name[0] != "."]
    files = sort_by_name(file for file in files if file.is_file())
    tracings = [file for file in files if kind_of_result(file) == "FibrilTracing"]
    return tracings or [file for file in files if not is_result(file)]
