"""A folder with one image for each wavelength."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from ndcube import NDCube

from sunkit_fibril._utils.errors import OptionNeededError, WavelengthsError
from sunkit_fibril._utils.limits import check_cube_size
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.make import Medium, is_air, make_cube
from sunkit_fibril._world.cube.wavelength_units import absolute_wavelengths, unit_in_text
from sunkit_fibril._world.cube.wcs import checked_wavelengths, description, spectral_wcs
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers.cards import Cards, as_cards, number, text
from sunkit_fibril._world.maps import build_map, disown, grid_cards, image_wcs, standard_cards
from sunkit_fibril._world.wcs import same_pixels
from sunkit_fibril.io.cubes.plane_order import is_out_of_order
from sunkit_fibril.io.images import map_of_image, read_image
from sunkit_fibril.io.results import is_result
from sunkit_fibril.io.suffixes import FITS_SUFFIXES, IMAGE_SUFFIXES, name_pattern, sort_by_name

# Pointing cards jitter by a fraction of a pixel while the image is held still, as in Hinode's scans.
_JITTER_PIXELS = 1.0
_COUNTS = (u.DN, u.ct, u.adu, u.photon, u.electron)


@dataclass(frozen=True)
class Card:
    """The header card that holds each image's wavelength, and what the user says of its values."""

    name: str
    unit: Any
    line_center: u.Quantity | None


def image_files(folder: Path) -> list[Path]:
    """Return the observations in a folder, in order of name. Pictures count only where there is no FITS."""
    files = sort_by_name(file for file in folder.iterdir() if not file.name.startswith(".") and file.is_file())
    for suffixes in (FITS_SUFFIXES, IMAGE_SUFFIXES):
        if images := [file for file in files if file.name.lower().endswith(suffixes) and not is_result(file)]:
            return images
    return []


def read_folder(
    folder: Path,
    wavelengths: np.ndarray | None,
    card: Card | None,
    scale: u.Quantity | None,
    hdu: int | str | None,
    medium: Medium,
) -> NDCube:
    """Stack the images in order of wavelength."""
    if wavelengths is None and card is None:
        raise OptionNeededError(
            f"path {str(folder)!r} is a folder. To stack its images, name the header card that holds their "
            "wavelengths with wavelength_card=, or give wavelengths= in the order of the file names.",
            "wavelength_card",
        )
    if len(files := image_files(folder)) < 2:
        raise FileNotFoundError(f"The folder {str(folder)!r} holds {len(files)} image(s), but a scan needs several.")
    if wavelengths is not None and len(wavelengths) != len(files):
        raise WavelengthsError(f"There are {len(wavelengths)} wavelengths, but {len(files)} images in {str(folder)!r}.")
    images = []
    for file in files:
        images.append(read_image(file, hdu))
        check_cube_size((len(files), *images[-1][0].shape))
    if card is not None:
        wavelengths = _from_card(card, files, [header for _, header in images])
    assert wavelengths is not None

    order = np.argsort(wavelengths, kind="stable")
    files, images, wavelengths = (
        [files[index] for index in order],
        [images[index] for index in order],
        wavelengths[order],
    )
    exposures = np.array([number(header, "EXPTIME", number(header, "XPOSURE")) for _, header in images])
    cube = _stack(files, images, wavelengths, scale, medium)
    cube.meta["files"] = [file.name for file in files]
    _equalise_exposures(cube, exposures, folder)
    leading = len(list(next(groupby(files, name_pattern))[1]))
    if card is None and is_out_of_order(cube.data, leading):
        pairs = ", ".join(f"{file.name} = {value:.8g}" for file, value in zip(files, wavelengths, strict=True))
        raise WavelengthsError(
            f"The images in {str(folder)!r} are out of order if they are paired with the wavelengths as {pairs} "
            "Angstrom. Give wavelengths= in the order of the file names. If this pairing is right, use "
            "make_cube(maps, wavelengths)."
        )
    return cube


def _stack(
    files: list[Path], images: list[tuple[np.ndarray, Cards]], wavelengths: np.ndarray, scale: Any, medium: Medium
) -> NDCube:
    """Stack the images as they are if they share one unit and one grid, and otherwise reproject them."""
    maps = []
    for file, (data, header) in zip(files, images, strict=True):
        smap = map_of_image(data, dict(header), file, scale=scale, date=None)
        maps.append(build_map(smap.data, disown(standard_cards(smap, repr(str(file))))))
    middle = maps[len(maps) // 2]
    cards, shape = as_cards(middle.meta), middle.data.shape
    if all(
        (smap.data.shape, smap.unit) == (shape, middle.unit)
        and same_pixels(image_wcs(as_cards(smap.meta), shape), image_wcs(cards, shape), shape, tolerance=_JITTER_PIXELS)
        for smap in maps
    ):
        planes = [data for data, _ in images]
        array = np.array(planes, np.result_type(np.float32, *(plane.dtype for plane in planes)))
        cards = {key: value for key, value in grid_cards(cards).items() if not key.startswith("WAVE")}
        wcs = spectral_wcs(cards, checked_wavelengths(wavelengths * u.AA), axis=3, in_air=is_air(medium))
        return NDCube(array, wcs, meta=description(cards), unit=middle.meta.get("BUNIT"))
    if len({data.shape for data, _ in images}) > 1 and not SkyGrid.from_map(middle).has_pointing:
        raise ValueError(
            f"The images in {str(files[0].parent)!r} differ in shape, and have no pointing to align them by."
        )
    return make_cube(maps, wavelengths * u.AA, medium=medium)


def _equalise_exposures(cube: NDCube, exposures: np.ndarray, folder: Path) -> None:
    """Scale counts to the median exposure, in place. Any other unit shows that the exposure has been divided out."""
    if not exposures.max() > exposures.min() > 0:
        return
    if cube.unit in (None, u.one):
        if exposures.max() > 1.01 * exposures.min():
            warn(
                f"The exposures in {folder} range from {exposures.min():g} to {exposures.max():g}, and no BUNIT says "
                "whether the images have been divided by them. If not, the line profiles are distorted. Set BUNIT to "
                "'DN' to have the images scaled to one exposure, or to 'DN/s' if they already are."
            )
    elif any(cube.unit.is_equivalent((unit, unit / u.pix)) for unit in _COUNTS):
        cube.meta["exposure_factors"] = factors = np.median(exposures) / exposures
        cube.data[...] *= factors[:, None, None]


def _from_card(card: Card, files: list[Path], headers: list[Cards]) -> np.ndarray:
    key = card.name.upper().removeprefix("HIERARCH ")
    owners: dict[float, Path] = {}
    for file, header in zip(files, headers, strict=True):
        if np.isnan(value := number(header, key)):
            raise OptionNeededError(
                f"{str(file)!r} has no number in a card {key}. Name another card.", "wavelength_card"
            )
        if owners.setdefault(value, file) != file:
            raise OptionNeededError(
                f"{str(file)!r} and {owners[value].name!r} both have {key} = {value:g}. Put each scan in a folder of "
                "its own, or name another card.",
                "wavelength_card",
            )
    unit = unit_in_text(headers[0]["KEYCOMMENTS"][key]) if card.unit is None else None
    if key == "WAVELNTH" and unit is None and card.unit is None:
        unit = unit_in_text(f"[{text(headers[0], 'WAVEUNIT')}]")
    return absolute_wavelengths(list(owners) * (unit or u.one), card.unit, card.line_center).to_value(u.AA)
