"""One plane of a cube, such as ``cube[26]``, as a Map."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._world.cube.blocks import load
from sunkit_fibril._world.cube.sky import sky_grid
from sunkit_fibril._world.headers.orientation import TIME_AXIS_KEY
from sunkit_fibril._world.headers.units import unit_string
from sunkit_fibril._world.maps import as_float, build_map

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def as_map(image: Any, name: str = "smap") -> Any:
    """Return a two-dimensional NDCube as a Map with its pointing, date, unit and mask, and anything else as it is."""
    if isinstance(image, GenericMap) or not isinstance(image, NDCube) or image.data.ndim != 2:
        return image
    kinds = [str(kind) for kind in image.wcs.low_level_wcs.world_axis_physical_types]
    if sum("helioprojective" in kind for kind in kinds) != 2 or TIME_AXIS_KEY in (
        cards := sky_grid(image, (0, 1)).cards
    ):
        raise TypeError(
            f"{name} is a slice whose axes are {kinds}, not an image of the Sun. Keep both image axes and take one "
            "wavelength, as in cube[26]."
        )
    check_image_size(image.data.shape)
    data = load(image.data)
    masked = np.ma.getmaskarray(data) | (False if image.mask is None else np.asarray(image.mask, bool))
    data = np.where(masked, np.float32("nan"), as_float(data)) if masked.any() else np.asarray(data)
    if image.unit is not None:
        cards = cards | {"BUNIT": unit_string(image.unit)}
    return build_map(data, cards)


def accepts_planes(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Let a function that takes Maps take two-dimensional NDCubes in their place."""

    @wraps(function)
    def with_maps(*args: Any, **kwargs: Any) -> Returned:
        names = function.__code__.co_varnames
        maps = [as_map(value, names[min(index, len(names) - 1)]) for index, value in enumerate(args)]
        return function(*maps, **{name: as_map(value, name) for name, value in kwargs.items()})

    return with_maps
