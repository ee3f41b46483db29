"""A colour picture of a scan, from its blue wing, core and red wing."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.result import Result
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.results import read_result, write_result
from sunkit_fibril.spectra.lines.setup import LineSetup

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KIND, _VERSION = "QuickLook", 1
_CHANNELS = ("blue_wing", "core", "red_wing")
# A channel is the mean of the planes within this share of the wing offset.
_BAND = 0.25
# A scan of this few wavelengths was centred on the line by its observer.
_FEW_PLANES = 7


@dataclass(frozen=True, eq=False, repr=False)
class QuickLook(Result):
    """
    Three images of a scan that together make a colour picture, from `quick_look`.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> look = sf.quick_look(sf.data.simulate_scan(shape=(40, 60)).cube)
    >>> look.rgb.shape
    (40, 60, 3)
    """

    blue_wing: GenericMap
    """The intensity in the blue wing, in the cube's unit."""
    core: GenericMap
    """The intensity at the centre of the line."""
    red_wing: GenericMap
    """The intensity in the red wing."""
    wavelengths: u.Quantity
    """The mean wavelength of each of the three."""

    def __repr__(self) -> str:
        rows, columns = self.core.data.shape
        return f"<QuickLook: {rows} x {columns} pixels at {np.round(self.wavelengths, 2)}>"

    def _key_numbers(self) -> dict[str, Any]:
        return SkyGrid.from_map(self.core).summary() | {"Wavelengths": np.round(self.wavelengths, 2)}

    @property
    def rgb(self) -> np.ndarray:
        """The picture, as red, green and blue from 0 to 1. The typical pixel is grey, and a missing one is black."""
        channels = np.stack([self.red_wing.data, self.core.data, self.blue_wing.data], axis=-1)
        sample = channels.reshape(-1, 3)[:: channels.size // 100_000 | 1]
        if not (sample := sample[np.isfinite(sample).all(axis=1)]).size:
            return np.zeros_like(channels)
        low, middle, high = np.percentile(sample, [2, 50, 98], axis=0).astype(np.float32)
        return np.nan_to_num(np.clip(0.55 + 0.8 * (channels - middle) / np.where(high > low, high - low, 1), 0, 1))

    def plot(self, *, axes: "Axes | None" = None, figure: "Figure | None" = None) -> "Figure":
        """Draw the picture in a new figure, on ``axes`` or in ``figure``. Fibrils and tracks can be drawn over it."""
        from sunkit_fibril.visualization.lines import plot_quick_look

        return plot_quick_look(self, axes, figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the three Maps in one FITS file."""
        maps, attributes = {name: getattr(self, name) for name in _CHANNELS}, {"wavelengths": self.wavelengths.value}
        write_result(path, kind=_KIND, version=_VERSION, maps=maps, attributes=attributes, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        stored = read_result(path, kind=_KIND, version=_VERSION)
        return cls(**stored.maps, wavelengths=stored.attributes["wavelengths"] * u.AA)


def quick_look(
    cube: NDCube, *, wing_offset: u.Quantity | None = None, rest_wavelength: u.Quantity | None = None
) -> QuickLook:
    """
    Make a colour picture of a scan, with the blue wing in blue, the core in green and the red wing in red.

    A dark fibril removes the colour of the wavelength that it absorbs. It is therefore purple at rest, yellow or red
    if it is blueshifted, and cyan or blue if it is redshifted. Each channel is scaled on its own, so the planes need
    not be on one intensity scale.

    Parameters
    ----------
    cube : `~ndcube.NDCube`
        A scan, as for `fit_line`.
    wing_offset : `~astropy.units.Quantity`, optional
        The distance of the wings from the centre. The default is half the width of the mean profile.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The centre. The default is that of the strongest line in the mean profile.

    Returns
    -------
    `QuickLook`

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> sf.quick_look(sf.data.simulate_scan(shape=(40, 60)).cube)
    <QuickLook: 40 x 60 pixels at [6562.24 6562.8  6563.36] Angstrom>
    """
    spectra = unpack_cube(cube)
    setup = LineSetup(spectra, None, rest_wavelength)
    chosen = _choose_planes(setup, wing_offset)
    images = np.empty((3, *spectra.grid.shape), np.float32)

    def average(part: Spectra, rows: slice) -> None:
        block = part.read(rows)
        for image, planes in zip(images, chosen, strict=True):
            image[rows] = block[planes].mean(axis=0).reshape(-1, image.shape[1])

    spectra.map_blocks(average, "Averaging")
    wavelengths = [float(spectra.wavelengths[planes].mean()) for planes in chosen]
    maps = (
        spectra.grid.to_map(
            image, name=name.capitalize().replace("_", " "), unit=spectra.unit, cmap="gray", provenance={"MEANWAVE": at}
        )
        for image, name, at in zip(images, _CHANNELS, wavelengths, strict=True)
    )
    return QuickLook(*maps, wavelengths=wavelengths * u.AA)  # type: ignore[misc]


def _choose_planes(setup: LineSetup, wing_offset: u.Quantity | None) -> list[np.ndarray]:
    usable = np.flatnonzero(np.isfinite(setup.survey.profile))
    wavelengths, line = setup.spectra.wavelengths[usable], setup.usual_line
    centre, offset = line.centre, line.width / 2
    if len(wavelengths) <= _FEW_PLANES:
        centre, offset = wavelengths[[0, -1]].mean(), np.ptp(wavelengths) * 0.35
    centre = setup.given_rest or centre
    offset = offset if wing_offset is None else positive_value(wing_offset, u.AA, "wing_offset")
    core = np.abs(wavelengths - centre).argmin()
    if not 0 < core < len(wavelengths) - 1:
        raise ValueError(f"cube has no wavelength on one side of {centre:.3f} Angstrom, and a colour needs both wings.")
    chosen = []
    for side, planes in ((-1, slice(core)), (0, slice(None)), (1, slice(core + 1, None))):
        distance = np.abs(wavelengths[planes] - centre - side * offset)
        chosen.append(usable[planes][distance <= max(_BAND * offset, distance.min() + 1e-6)])
    return chosen
