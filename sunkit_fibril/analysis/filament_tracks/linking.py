"""Look for the filaments of one frame in others: to link them, or to show that they are not there."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.coordinates import angular_separation
from astropy.table import QTable, Row
from astropy.time import Time
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril._utils.arrays import bin_image, sample_at
from sunkit_fibril._world.grid import Positions, SkyGrid
from sunkit_fibril._world.rotation import SYNODIC_RATE, change_of_view
from sunkit_fibril.fibrils.working_image import rescale
from sunkit_fibril.filaments import drift
from sunkit_fibril.filaments.result import Filaments
from sunkit_fibril.filaments.segment import OUTLINE

# In arcsec: the spacing of a filament's points, and the smoothing of the image in which it is looked for.
_SPACING, _SMOOTHING = 4.0, 4.0
# Two sightings are linked if this share of one lies on the other. The smaller share of each is enough if their tilts
# differ by less than so many degrees, since filaments that merely cross overlap as much.
_CONTAINED, _SHARED, _ALIGNED = 0.75, 0.3, 45
# A filament is seen faintly if this share of it lies on marks that were too doubtful to be listed. After more degrees
# of rotation than these, the tolerance would take in such marks by chance.
_FAINT, _SOON = 0.4, 20
# A filament is absent if less than this share of its darkness is left, in a place that lies within 65 degrees of disk
# centre and of which this share is in view.
_FADED, _CLEAR_VIEW, _IN_VIEW = 0.4, math.sin(math.radians(65)), 0.9
#: The columns of the catalog that the sightings keep.
COLUMNS = (
    *("label", "latitude", "longitude", "carrington_longitude", "area", "length", "tilt", "contrast"),
    *("confidence", "chirality", "chirality_probability"),
)


class FilamentFrame(NamedTuple):
    """What the linking needs of one result, in a small part of its memory."""

    grid: SkyGrid
    time: Time
    catalog: QTable
    #: Points all over each filament, in the order of the catalog.
    points: list[Positions]
    #: Points all over what the network marked, but is not in the catalog.
    unlisted: Positions
    #: The smoothed darkness, in units of its own scatter, on pixels of ``binning``. Blur weakens a filament less than
    #: it does the mottles that make the scatter, so a blurred filament stays dark on this scale.
    darkness: NDArray[np.floating]
    binning: int

    @classmethod
    def of(cls, filaments: Filaments) -> "FilamentFrame":
        """Reduce a result."""
        grid, labels = filaments.spines.grid, filaments.labels.data
        binning = max(round(_SPACING / grid.pixel_size), 1)
        rows, columns = np.nonzero((labels > 0) | (filaments.probability.data > OUTLINE))
        places, owners = grid.to_sky(columns, rows), labels[rows, columns]
        # One pixel stands for each square of the binned image, so that no filament is too thin to have any.
        squares = rows // binning * labels.shape[1] + columns // binning
        *points, unlisted = [
            places[owners == label][np.unique(squares[owners == label], return_index=True)[1]]
            for label in [*filaments.catalog["label"], 0]
        ]
        contrast = bin_image(filaments.contrast.data, binning)
        seen = np.isfinite(contrast)
        smooth = ndimage.gaussian_filter(np.nan_to_num(contrast), _SMOOTHING / (binning * grid.pixel_size))
        scatter = 1.48 * np.median(np.abs(smooth[seen])) or 1.0
        darkness = np.where(seen, -smooth / scatter, np.nan)
        return cls(grid, Time(grid.date), filaments.catalog[COLUMNS], points, unlisted, darkness, binning)

    def darkness_at(self, places: Positions) -> NDArray[np.float64]:
        """Return the darkness at places on the sky, with NaN where they are not in view."""
        x, y = self.grid.to_pixels(places)
        return sample_at(self.darkness, rescale(np.asarray(x + 1j * y), self.binning, self.binning))


def follow(frames: Sequence[FilamentFrame], start: int, others: Sequence[int]) -> Iterator[tuple[str, int, int, int]]:
    """
    Look for each filament of frame ``start`` in the ``others``, in turn, until it is found or is clearly absent.

    Yield "linked", "faint" or "absent", its row in the catalog, the other frame, and the row of its partner there.
    """
    frame = frames[start]
    pending = list(range(len(frame.points)))
    for index in others:
        other = frames[index]
        turned = change_of_view(frame.grid.cards, other.grid.cards).to_value(u.deg)
        if not pending:
            return
        tolerance = drift.tolerance(turned)
        carried = frame.grid.carry(np.concatenate([frame.points[row] for row in pending]), other.grid)
        parts = np.split(carried, np.cumsum([len(frame.points[row]) for row in pending])[:-1])
        for row, places in zip(pending.copy(), parts, strict=True):
            if not _faces(frame.catalog[row], (other.time - frame.time).sec * u.s, other.grid):
                continue
            partners = _partners(places, frame.catalog["tilt"].value[row], other, tolerance)
            darkness = float(np.nanmean(frame.darkness_at(frame.points[row])))
            if partners or _is_absent(places, darkness, other, tolerance):
                pending.remove(row)
                yield from [("linked", row, index, each) for each in partners] or [("absent", row, index, 0)]
            elif turned < _SOON and _share_near(places, other.unlisted, tolerance) > _FAINT:
                yield "faint", row, index, 0


def _faces(filament: Row, later: u.Quantity, grid: SkyGrid) -> bool:
    """Tell whether a filament is on the near side. Behind the limb, it would be carried to a place on the disk too."""
    longitude, observer = filament["longitude"] + SYNODIC_RATE * later, grid.frame.observer
    return bool(angular_separation(longitude, filament["latitude"], observer.lon, observer.lat) < 85 * u.deg)


def _partners(places: Positions, tilt: float, other: FilamentFrame, tolerance: float) -> list[int]:
    found, reach = [], tolerance + np.abs(places - places.mean()).max()
    aligned = np.abs(axial_difference(other.catalog["tilt"].value, tilt)) < _ALIGNED
    for row, points in enumerate(other.points):
        if np.abs(points - places.mean()).min() < reach:
            shares = _share_near(places, points, tolerance), _share_near(points, places, tolerance)
            if max(shares) > _CONTAINED or (aligned[row] and min(shares) > _SHARED):
                found.append(row)
    return found


def _share_near(points: Positions, targets: Positions, tolerance: float) -> float:
    distance = KDTree(np.c_[targets.real, targets.imag]).query(np.c_[points.real, points.imag])[0]
    return float(np.mean(distance < tolerance))


def _is_absent(places: Positions, darkness: float, other: FilamentFrame, tolerance: float) -> bool:
    """Tell whether the places are in clear view, and are not dark however they are shifted within the tolerance."""
    if not np.abs(places).mean() < _CLEAR_VIEW * other.grid.solar_radius:
        return False
    steps = np.linspace(-tolerance, tolerance, 2 * math.ceil(tolerance / _SPACING) + 1)
    shifts = (steps + 1j * steps[:, None]).ravel()
    values = other.darkness_at(places + shifts[np.abs(shifts) <= tolerance, None])
    return bool(np.isfinite(values).mean() > _IN_VIEW and np.nan_to_num(values).mean(axis=1).max() < _FADED * darkness)
