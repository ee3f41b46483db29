"""One frame as the linking sees it. Positions are west + 1j * north in arcsec, on the sky of the first frame."""

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril._world.grid import Floats, Positions, SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril.analysis._points import group_means, pixels_of, steps_along
from sunkit_fibril.fibrils.curves.centring import centre_on_valley
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.curves.sampling import sample_across
from sunkit_fibril.fibrils.result import FibrilTracing

# In resolution elements: the distance between the points of a fibril, and where the image is read across it.
_SPACING = 2.0
_ACROSS = np.array([-9, -6.5, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 6.5, 9])
# The depth of a fibril is the second derivative of a Gaussian across it, sampled at these multiples of its sigma.
_TAPS = np.linspace(-3, 3, 13)
_GAUSSIAN = np.exp(-(_TAPS**2) / 2)
_DEPTH_FILTER = (_TAPS**2 - np.average(_TAPS**2, weights=_GAUSSIAN)) * _GAUSSIAN
# That Gaussian is a little narrower than the fibril, which keeps its neighbours out.
_SIGMA_PER_WIDTH = 0.33
# The least correlation of two images along a fibril for the second to be taken to show it.
_MIN_CORRELATION = 0.6


def as_points(positions: Positions) -> Floats:
    """Return rows of (west, north), as a search tree needs them."""
    return np.column_stack([positions.real, positions.imag])


def centre_of(grid: SkyGrid) -> complex:
    """Return the middle of a field, about which its rotation is measured."""
    return complex(grid.to_sky((grid.shape[1] - 1) / 2, (grid.shape[0] - 1) / 2))


class FrameView:
    """
    The image of a tracing, with its fibrils centred on the valleys that the image shows.

    Attributes
    ----------
    curves : Curves
        The fibrils in order of label, each with a ``width``, ``length`` and ``depth``. A point has the ``step`` along
        the fibril that it stands for, the ``weight`` of its position, and the image across it: a ``profile`` in
        resolution elements, and a ``template`` in steps of its ``sigma``.
    mesh : `numpy.ndarray`
        The positions of a coarse mesh of pixels, which covers the image.
    shift, angle : complex and float
        The motion of the field that has been removed: a turn by this many radians about the ``centre``, and a shift.
    """

    def __init__(self, tracing: FibrilTracing, reference: SkyGrid, resolution: float) -> None:
        self._grid = grid = tracing.grid
        self.centre, self.shift, self.angle = centre_of(reference), 0j, 0.0
        self.values = _scaled(values_of(tracing.image), max(round(2 * resolution / grid.pixel_size), 1))
        widths = tracing.catalog["width"][np.argsort(tracing.catalog["label"])].to_value(u.arcsec)
        widths = np.fmax(widths, 2 * resolution).astype(float)
        x, y = pixels_of(tracing.points)
        pixels = Curves(x + 1j * y, starts_of(np.unique(tracing.points["label"], return_counts=True)[1]))
        sizes = np.maximum(np.round(pixels.lengths * grid.pixel_size / (_SPACING * resolution)).astype(int), 2) + 1
        pixels = resample(pixels, step=1, sizes=sizes)
        owners = pixels.owners
        across = widths[owners] / grid.pixel_size
        sigmas = 1j * pixels.tangents() * _SIGMA_PER_WIDTH * across
        if np.nansum(sample_across(self.values, pixels.points, sigmas, _TAPS) @ _DEPTH_FILTER) < 0:
            self.values *= -1
        # A tracer smooths away a short wave, so the valley may lie a good part of the width from its line.
        centred = pixels.with_fields(weight=np.ones(len(owners)))
        for _ in range(2):
            moved = centre_on_valley(centred, self.values, across, reach=1).points
            centred = centred.with_points(np.where(np.isfinite(moved), moved, centred.points))
        points = centred.points

        mesh = np.add.outer(1j * np.linspace(0, grid.shape[0] - 1, 9), np.linspace(0, grid.shape[1] - 1, 9)).ravel()
        everything, self._mesh_pixels = np.r_[mesh, points], mesh
        sky = grid.carry(grid.to_sky(everything.real, everything.imag), reference)
        self.mesh, positions = sky[: len(mesh)], sky[len(mesh) :]
        curves, steps = pixels.with_points(positions), steps_along(positions, owners)
        normals = 1j * curves.tangents(2)
        sigmas = normals * _SIGMA_PER_WIDTH * widths[owners]
        templates = sample_across(self.values, points, self.in_pixels(sigmas), _TAPS)
        depths = templates @ _DEPTH_FILTER
        self.curves = curves.with_fields(
            step=-1j * normals * np.abs(steps),
            sigma=sigmas,
            # The inverse variance of each position, to within a factor that all frames share.
            weight=np.maximum(curves.smooth(np.nan_to_num(depths), 2), 0) ** 2 / np.abs(sigmas) + 1e-9,
            template=templates,
            profile=sample_across(self.values, points, self.in_pixels(normals * resolution), _ACROSS),
        ).with_properties(
            width=widths,
            length=np.bincount(owners, np.abs(steps), len(widths)),
            depth=group_means(owners, depths, len(widths)),
        )

    def remove_motion(self, shift: complex, angle: float) -> None:
        """Move the fibrils and the image back by ``shift``, and then turn them back by ``angle``."""
        back, curves = np.exp(-1j * angle), self.curves
        points, self.mesh = (self.centre + (each - shift - self.centre) * back for each in (curves.points, self.mesh))
        self.curves = curves.with_points(points).with_fields(step=curves["step"] * back, sigma=curves["sigma"] * back)
        self.shift, self.angle = self.shift + shift * np.exp(1j * self.angle), self.angle + angle

    def in_pixels(self, steps: Positions) -> Positions:
        """Return steps on the sky as x + 1j * y."""
        x, y = self._grid.pixel_steps(steps * np.exp(1j * self.angle))
        return x + 1j * y

    def pixels_at(self, positions: Positions) -> Positions:
        """Return the pixels of positions, each from the nearest point of the mesh."""
        nearest = KDTree(as_points(self.mesh)).query(as_points(positions))[1]
        return self._mesh_pixels[nearest] + self.in_pixels(positions - self.mesh[nearest])

    def depths_of(self, fibrils: Curves) -> Floats:
        """
        Return the depth here of ``fibrils`` from another frame, which may have moved sideways by half of their width.

        It is 0 if the image along one does not correlate with its template, and NaN if most of it is off the image.
        """
        offsets = np.linspace(-4.5, 4.5, len(_TAPS) + 6)
        seen = sample_across(self.values, self.pixels_at(fibrils.points), self.in_pixels(fibrils["sigma"]), offsets)
        valid = np.isfinite(seen.sum(axis=1) + fibrils["template"].sum(axis=1))
        seen = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(seen), len(_TAPS), axis=1)
        template = np.nan_to_num(fibrils["template"])[:, np.newaxis]
        seen, template = (each - each.mean(axis=2, keepdims=True) for each in (seen, template))
        depth, product, power, template_power = (
            np.add.reduceat(terms.sum(axis=2) * valid[:, np.newaxis], fibrils.starts[:-1])
            for terms in (seen * _DEPTH_FILTER, seen * template, seen**2, template**2)
        )
        alike, inside = product > _MIN_CORRELATION * np.sqrt(power * template_power), fibrils.mean(valid * 1)
        return np.max(depth * alike, axis=1, initial=0) / np.where(inside > 0.5, inside * fibrils.sizes, np.nan)

    def is_clear(self, positions: Positions, widths: float) -> NDArray[np.bool_]:
        """Tell which positions are over so many of its ``widths`` from the centre line of every fibril."""
        distances, nearest = KDTree(self.curves.xy, balanced_tree=False).query(as_points(positions), 4)
        return np.all(
            distances >= widths * np.append(self.curves.properties["width"][self.curves.owners], 0)[nearest], 1
        )


def _scaled(values: NDArray[np.floating], lag: int) -> NDArray[np.float32]:
    """Return the image in units of its fine structure, so that transparency and seeing change it little."""
    sample = values[::3, ::3]
    rises = np.r_[
        (values[lag:] - values[:-lag])[::3, ::3].ravel(), (values[:, lag:] - values[:, :-lag])[::3, ::3].ravel()
    ]
    rises = np.abs(rises[np.isfinite(rises)])
    if not rises.any():
        return np.full(values.shape, np.nan, np.float32)
    typical = np.minimum(rises, np.quantile(rises[rises > 0], 0.99)).mean()
    return np.ascontiguousarray((values - np.nanmedian(sample)) / typical, np.float32)
