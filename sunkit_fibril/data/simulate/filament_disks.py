"""Simulated disks with filaments of known outline and hand, which turn with the Sun."""

from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.time import Time
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._utils.rng import Rng, draw_seed
from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.data.simulate.filament_shapes import draw_filament, draw_sunspot
from sunkit_fibril.data.simulate.full_disk import gong_cards
from sunkit_fibril.data.simulate.grounds import mottling

# The latitudes and the first longitudes, in degrees, of the places that filaments and then sunspots take in turn.
_FILAMENT_PLACES = [(latitude, longitude) for longitude in (-20, 12, -52, 44, -84, -116) for latitude in (24, -32)]
_SUNSPOT_PLACES = [(-5, longitude) for longitude in (-10, 20, -40, -70)]


class FilamentScene(NamedTuple):
    """
    A simulated disk, with the truth about its filaments.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> sf.data.simulate_filaments(size=400, count=2).chirality
    ('dextral', 'sinistral')
    """

    #: The H-alpha image.
    image: GenericMap
    #: The number of the filament, counted from 1, within each outline, and 0 elsewhere.
    labels: GenericMap
    #: The hand of each filament.
    chirality: tuple[str, ...]


def simulate_filaments(
    *, size: int = 1024, count: int = 8, sunspots: int = 2, elapsed: u.Quantity = 0 * u.day, rng: Rng = 0
) -> FilamentScene:
    """
    Simulate a GONG frame with sunspots, and with filaments whose barbs, threads and fibrils have a known hand.

    Parameters
    ----------
    size : int, optional
        The width and height of the frame in pixels.
    count, sunspots : int, optional
        The number of filaments, up to 12, and of sunspots, up to 4. The last four filaments start at or behind the
        east limb. A smaller number leaves out the last ones and keeps the rest as they are.
    elapsed : `~astropy.units.Quantity`, optional
        How long the Sun has turned since 2020 June 6, 18:00. The mottles are new at each time.
    rng : int or `numpy.random.Generator`, optional
        The random seed or generator.

    Returns
    -------
    FilamentScene

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> int(sf.data.simulate_filaments(size=400, count=3).labels.data.max())
    3
    """
    if size < 64 or not (0 <= count <= len(_FILAMENT_PLACES) and 0 <= sunspots <= len(_SUNSPOT_PLACES)):
        raise ValueError("size must be 64 or more, count from 0 to 12, and sunspots from 0 to 4.")
    check_image_size((size, size))
    days, seed, cards = to_value(elapsed, u.day, "elapsed"), draw_seed(rng), gong_cards(size)
    grid = SkyGrid.from_header(cards | {"DATE-OBS": (Time(cards["DATE-OBS"]) + days * u.day).isot}, (size, size))
    y, x = (np.indices(grid.shape, np.float32) - (cards["CRPIX1"] - 1)) / cards["RADIUS"]
    mu, tip = np.sqrt(np.maximum(1 - x * x - y * y, 0)), grid.frame.observer.lat.rad
    latitude = np.arcsin(np.clip(y * np.cos(tip) + mu * np.sin(tip), -1, 1))
    # The synodic rate, in degrees a day.
    turned = np.radians(days * (13.38 - 1.97 * np.sin(latitude) ** 2))
    longitude = np.arctan2(x, mu * np.cos(tip) - y * np.sin(tip)) - turned

    def on_disk(shape: np.ndarray, place: tuple[float, float]) -> np.ndarray:
        """Put a drawing on pixels of 1 arcsec at a latitude and a longitude."""
        north, west = latitude - np.radians(place[0]), (longitude - np.radians(place[1]) + np.pi) % (2 * np.pi) - np.pi
        rows, columns = grid.solar_radius * north, grid.solar_radius * west * np.cos(latitude)
        near = (np.abs(rows) < shape.shape[0] / 2) & (np.abs(columns) < shape.shape[1] / 2) & (mu > 0)
        points, image = [rows[near] + shape.shape[0] / 2, columns[near] + shape.shape[1] / 2], np.zeros(grid.shape)
        image[near] = ndimage.map_coordinates(shape, points, float, order=1)
        return image

    noise = np.random.default_rng([seed, 0, round(days * 86400) % 2**32])
    surface = 1 + 0.03 * mottling(grid.shape, noise, max(2 / grid.pixel_size, 0.5))
    labels, hands = np.zeros(grid.shape, np.int32), []
    for label, place in enumerate(_FILAMENT_PLACES[:count], 1):
        own, hand = np.random.default_rng([seed, 1, label]), 1 if label % 4 < 2 else -1
        shape = draw_filament(own, 1.0, own.uniform(120, 280), hand, broken=False)
        darkness, fibrils = -np.expm1(-1.5 * on_disk(shape.depth, place)), on_disk(shape.fibrils, place)
        surface += (0.65 - surface) * darkness + 0.05 * fibrils
        labels[on_disk(shape.area * 1.0, place) > 0.5] = label
        hands.append("dextral" if hand > 0 else "sinistral")
    for number, place in enumerate(_SUNSPOT_PLACES[:sunspots]):
        own = np.random.default_rng([seed, 2, number])
        surface *= 1 - 0.5 * on_disk(draw_sunspot(own, 1.0, own.uniform(6, 12)), place)
    image = 0.03 + np.clip((1 - np.hypot(x, y)) * cards["RADIUS"] + 0.5, 0, 1) * (surface * (0.55 + 0.45 * mu) - 0.03)
    image = ndimage.gaussian_filter(image, 0.9 / grid.pixel_size) + noise.normal(0, 0.002, grid.shape)
    image = (3200 * image).astype(np.float32)
    return FilamentScene(
        grid.to_map(image, name="Simulated intensity", unit=None, cmap="gray", kind=MapKind.IMAGE, provenance={}),
        grid.to_map(labels, name="True filaments", unit=u.one, cmap="nipy_spectral", provenance={}),
        tuple(hands),
    )
