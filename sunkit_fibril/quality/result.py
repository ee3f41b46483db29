"""The result of checking a full disk."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from sunpy.map import GenericMap

from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.results import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND, _VERSION = "DiskQuality", 1
#: The FITS keyword and the unit of each measure.
MEASURES: dict[str, tuple[str, u.UnitBase | None]] = {
    "sharpness": ("SHARPNES", None),
    "obscured_fraction": ("OBSCURED", None),
    "unevenness": ("UNEVEN", None),
    "noise": ("PIXNOISE", None),
    "smear": ("ELONGAT", None),
    "smear_angle": ("ELONGANG", u.deg),
    "limb_offset": ("LIMBOFF", u.arcsec),
    "limb_radius": ("LIMBRAD", u.arcsec),
    "flattening": ("LIMBFLAT", None),
}
USABLE_KEY, REASONS_KEY = "DISKOK", "DISKWHY"


@dataclass(frozen=True, eq=False, repr=False)
class DiskQuality(Result):
    """
    The quality of a full-disk image, as found by `check_disk`. A measurement that could not be made is NaN.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> quality = sf.check_disk(sf.data.simulate_disk(size=256, cloud=0.3))
    >>> quality.usable, quality.traceable
    (False, True)
    """

    reasons: tuple[str, ...]
    """What is wrong with the frame, in words. It is empty for a usable frame."""
    traceable: bool
    """Whether `trace_fibrils` accepts the frame: the limb is round and in place, and some of the disk is clear."""
    sharpness: float
    """The rms contrast of the fine structure, corrected for noise. Compare it only between similar telescopes."""
    obscured_fraction: float
    """The fraction of the disk that is `obscured`."""
    unevenness: float
    """The rms departure of the large-scale brightness from that of a clear Sun, as a fraction."""
    noise: float
    """The noise in a pixel, as a fraction of the brightness at disk centre."""
    smear: float
    """The ratio of the long axis of the fine structure to its short axis. It is 1 if the image is not smeared."""
    smear_angle: u.Quantity
    """The direction of the smear, counter-clockwise from solar west."""
    limb_offset: u.Quantity
    """The distance between the centre of the fitted limb and the position of disk centre in the header."""
    limb_radius: u.Quantity
    """The mean radius of the limb, at the header's scale."""
    flattening: float
    """The difference of the disk's longest and shortest diameters, divided by their mean. It is 0 for a circle."""
    limb: SkyCoord
    """Points along the limb that was found, if any, in the coordinates of the header."""
    obscured: GenericMap
    """A Map that is 1 where cloud or an obstacle hides or dims the disk, and 0 elsewhere."""
    image: GenericMap
    """The image that was checked."""

    @property
    def usable(self) -> bool:
        """Whether the frame passed every check."""
        return not self.reasons

    def __repr__(self) -> str:
        verdict = "usable" if self.usable else f"not usable ({self.reasons[0]})"
        return f"<DiskQuality: {verdict}, sharpness {self.sharpness:.4f}>"

    def header_cards(self) -> dict[str, Any]:
        """Return the verdict and the measurements as the FITS cards that the Maps of a tracing carry."""
        measured = {MEASURES[name][0]: value for name, value in self._numbers().items() if math.isfinite(value)}
        return {USABLE_KEY: self.usable, REASONS_KEY: "; ".join(self.reasons) or None} | measured

    def _numbers(self) -> dict[str, float]:
        return {name: float(u.Quantity(getattr(self, name), unit).value) for name, (_, unit) in MEASURES.items()}

    def _key_numbers(self) -> dict[str, Any]:
        return SkyGrid.from_map(self.image).summary() | {
            "Usable": "yes" if self.usable else f"no: {'; '.join(self.reasons)}",
            "Sharpness": f"{self.sharpness:.4f}",
            "Obscured": f"{self.obscured_fraction:.0%}",
            "Limb off centre by": f"{self.limb_offset:.1f}",
        }

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the image with its obscured parts, the fitted limb, and the limb that the header predicts."""
        from sunkit_fibril.visualization.disks import plot_quality

        return plot_quality(self, figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps and the measurements in one FITS file."""
        write_result(
            path,
            kind=_KIND,
            version=_VERSION,
            maps={"obscured": self.obscured, "image": self.image},
            arrays={"limb": np.stack([self.limb.Tx.arcsec, self.limb.Ty.arcsec], axis=1)},
            attributes={"reasons": self.reasons, "traceable": self.traceable, "measures": self._numbers()},
            overwrite=overwrite,
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that was saved by `write`."""
        stored = read_result(path, kind=_KIND, version=_VERSION)
        numbers = stored.attributes["measures"]
        return cls(
            reasons=tuple(stored.attributes["reasons"]),
            traceable=stored.attributes["traceable"],
            limb=SkyGrid.from_map(stored.maps["image"]).as_coordinates(stored.arrays["limb"] @ [1, 1j]),
            **{name: numbers[name] * (unit or 1) for name, (_, unit) in MEASURES.items()},
            **stored.maps,
        )
