"""The shapes of single filaments and sunspots, for simulated disks and for planting in real ones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special
from scipy.spatial import KDTree

Floats = NDArray[np.floating]

# An outline follows the place where the optical depth has fallen to this share of the spine's.
_OUTLINE = 0.2
# In arcsec: the least half width of an outline, which seeing sets, and the blank border of a drawing.
_SEEING, _BORDER = 2.3, 36.0


class FilamentShape(NamedTuple):
    """A filament on a small image of its own."""

    #: The optical depth, which is about 1 in the darkest stretch.
    depth: Floats
    #: What lies within the outline, including faint stretches but not gaps.
    area: NDArray[np.bool_]
    #: A band along the whole spine, which also crosses the gaps.
    channel: NDArray[np.bool_]
    #: The streaks beside the filament, which follow its threads, with a root mean square of up to 1.
    fibrils: Floats


def draw_filament(rng: np.random.Generator, pixel: float, length: float, hand: int, *, broken: bool) -> FilamentShape:
    """
    Draw a filament of ``length`` arcsec, on pixels of ``pixel`` arcsec with west to the right and north up.

    ``hand`` is 1 for a dextral filament, whose barbs and threads bear right of the spine, and -1 for a sinistral one.
    A ``broken`` filament may have gaps, and stretches that are hardly visible.
    """
    along = np.arange(0, length, 0.5)

    def wander(scale: float) -> Floats:
        return _noise(rng, (len(along) + 400,), 2 * scale)[200:-200]

    # From the thin, smooth filaments of active regions to the broad, ragged ones of the quiet Sun.
    ragged = rng.uniform() ** 1.3
    heading = rng.uniform(0, 2 * np.pi) + rng.uniform(0.1, 0.75) * wander(35) + 0.3 * ragged * wander(6)
    spine = np.cumsum(0.5 * np.exp(1j * heading))
    strength = np.exp(rng.uniform(0.15, 0.75 if broken else 0.3) * wander(rng.uniform(5, 22)))
    if broken and length > 50 and rng.uniform() < 0.4:
        strength *= 0.22 + 0.78 * special.expit((rng.uniform(0.3, 0.8) * length - along) / rng.uniform(3, 12))
    strength = np.clip(strength / np.quantile(strength, 0.85), 0.18, 1.3)
    present = np.ones(len(along))
    for _ in range(rng.poisson((0.3 + ragged) * length / 130) if broken and length > 60 else 0):
        gap = rng.uniform(6, min(55, length / 3))
        middle = rng.uniform(10 + gap / 2, length - 10 - gap / 2)
        present *= special.expit((np.abs(along - middle) - gap / 2) / 1.5)
    taper = np.sqrt(np.clip(np.minimum(along + 2, length + 2 - along) / rng.uniform(4, 25), 0, 1))
    usual = min(3.3 * (length / 60) ** 0.2 * math.exp(ragged * (0.8 + 0.5 * rng.normal()) + 0.2 * rng.normal()), 20)
    half_width = np.minimum(usual * strength**0.45 * np.exp(0.25 * ragged * wander(7)) * taper, 24)

    spine -= complex(spine.real.min(), spine.imag.min()) - _BORDER * (1 + 1j)
    y, x = np.mgrid[0 : spine.imag.max() + _BORDER : pixel, 0 : spine.real.max() + _BORDER : pixel]
    places = x + 1j * y
    distance, nearest = KDTree(np.c_[spine.real, spine.imag]).query(np.stack([x, y], axis=-1))
    # The coordinates along the spine and to its left, turned so that the real axis follows the threads.
    local = along[nearest] + (places - spine[nearest]) * np.exp(-1j * heading[nearest])
    local *= np.exp(1j * hand * np.radians(rng.uniform(12, 30 + 30 * ragged)))
    pattern = _noise(rng, (96, 96), (rng.uniform(1, 2.5), rng.uniform(3, 8)))
    threads = ndimage.map_coordinates(pattern, [local.imag, local.real], order=1, mode="grid-wrap")
    reach = half_width[nearest] * np.exp(0.3 * ragged * threads)
    depth = (strength * present)[nearest] * _OUTLINE ** ((distance / reach) ** rng.uniform(2, 3.5))
    depth *= np.exp(rng.uniform(0.05, 0.3) * threads)
    area = (distance < np.hypot(reach, _SEEING)) & (present[nearest] > 0.3)

    for root in rng.choice(len(along), rng.poisson(ragged * length / 35)):
        # Barbs leave on both sides, forwards on one and backwards on the other. A few bear the wrong way.
        bearing = hand * rng.choice([1, -1], p=[0.88, 0.12]) * np.radians(rng.uniform(25, 80))
        step = rng.choice([1, -1]) * np.exp(1j * (heading[root] - bearing))
        size = min(half_width[root] + rng.uniform(3, 16), _BORDER - 6)
        offset = (places - spine[root]) / step
        share = np.clip(offset.real / size, 0, 1)
        apart, thickness = np.abs(offset - share * size), rng.uniform(2.5, 3 + 0.4 * usual) * (1 - 0.5 * share)
        barb = rng.uniform(0.4, 1) * strength[root] * present[root] * (1 - 0.5 * share)
        depth = np.maximum(depth, barb * _OUTLINE ** ((apart / thickness) ** 2))
        area |= (apart < np.hypot(thickness, _SEEING / 2)) & (barb > 0.15)
    return FilamentShape(
        depth.astype(np.float32), area, distance < 1.8 * _SEEING, threads * np.exp(-((distance / 22) ** 4))
    )


def draw_sunspot(rng: np.random.Generator, pixel: float, radius: float) -> Floats:
    """Return the darkness, up to 1, of a spot whose umbra has ``radius`` arcsec, with its penumbra and any pores."""
    steps = np.arange(-4 * radius - 12, 4 * radius + 12, pixel)
    places = (steps + 1j * steps[:, None]) * np.exp(2j * np.pi * rng.uniform())
    places = places.real / rng.uniform(0.45, 1) + 1j * places.imag
    distance = np.abs(places) * np.exp(rng.uniform(0, 0.18) * _noise(rng, places.shape, radius / pixel))
    penumbra = rng.uniform(0, 0.45) * (radius > 4) * special.expit((rng.uniform(1.8, 2.5) * radius - distance) / 1.5)
    darkness = np.maximum(special.expit((radius - distance) / (0.6 + 0.1 * radius)), penumbra)
    for _ in range(rng.poisson(0.9)):
        pore = np.abs(places - rng.uniform(1, 3) * radius * np.exp(2j * np.pi * rng.uniform()))
        darkness = np.maximum(darkness, rng.uniform(0.4, 0.9) * special.expit(rng.uniform(0.3, 0.7) * radius - pore))
    return darkness.astype(np.float32)


def _noise(rng: np.random.Generator, shape: tuple[int, ...], sigma: float | tuple[float, float]) -> Floats:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), sigma, mode="wrap")
    return (noise - noise.mean()) / noise.std()
