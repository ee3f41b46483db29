"""A folder with one image for each wavelength."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.errors import OptionNeededError, WavelengthsError
from sunkit_fibril._utils.limits import check_cube_size
from sunkit_fibril._utils.threads import thread_map
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.make import is_air, make_cube
from sunkit_fibril._world.cube.wavelength_units import absolute_wavelengths, unit_in_text, wavelength_unit
from sunkit_fibril._world.cube.wcs import checked_wavelengths, description, spectral_wcs
from sunkit_fibril._world.headers import axes, image_header
from sunkit_fibril._world.headers.cards import Cards, as_cards, number, text
from sunkit_fibril._world.headers.scale import parse_scale
from sunkit_fibril._world.maps import as_float, build_map, disown, grid_cards, standard_cards
from sunkit_fibril.io.cubes.options import CubeOptions
from sunkit_fibril.io.cubes.plane_order import contradicts, is_out_of_order
from sunkit_fibril.io.images import map_of_image, read_image
from sunkit_fibril.io.results import is_result
from sunkit_fibril.io.suffixes import FITS_SUFFIXES, IMAGE_SUFFIXES, sort_by_name

# Pointing cards jitter by a fraction of a pixel while the image is held still, as in Hinode's scans.
_JITTER_PIXELS = 1.0
# Cards that differ from image to image, and do not move them.
_UNRELATED = re.compile("DATE|TIME|EXP|XPOSURE|WAVE|DATA|CHECKSUM|FILE|HISTORY|KEYCOMMENTS")
_COUNTS = (u.DN, u.ct, u.adu, u.photon, u.electron)


def image_files(folder: Path) -> list[Path]:
    """Return the observations in a folder, in order of name. Pictures count only where there is no FITS."""
    files = sort_by_name(file for file in folder.iterdir() if not file.name.startswith(".") and file.is_file())
    for suffixes in (FITS_SUFFIXES, IMAGE_SUFFIXES):
        if images := [file for file in files if file.name.lower().endswith(suffixes) and not is_result(file)]:
            return images
    return []


def read_folder(folder: Path, options: CubeOptions, card: str | None, unit: Any, line_center: Any) -> NDCube:
    """Stack the images in order of wavelength. The last three arguments are the ``wavelength_card`` and its meaning."""
    options.refuse("a folder of images", "spectral_axis", "scan", "stokes")
    if options.wavelengths is None and card is None:
        raise OptionNeededError(
            f"path {str(folder)!r} is a folder. To stack its images, name the header card that holds their "
            "wavelengths with wavelength_card=, or give wavelengths= in the order of the file names.",
            "wavelength_card",
        )
    if len(files := image_files(folder)) < 2:
        raise FileNotFoundError(f"The folder {str(folder)!r} holds {len(files)} image(s), but a scan needs several.")
    if (given := options.wavelengths) is not None and len(given) != len(files):
        raise WavelengthsError(f"There are {len(given)} wavelengths, but {len(files)} images in {str(folder)!r}.")
    files = files if given is None else [files[index] for index in np.argsort(given, kind="stable")]
    first = read_image(files[0], options.hdu)
    check_cube_size(shape := (len(files), *first[0].shape))
    array = np.empty(shape, np.result_type(np.float32, first[0].dtype))

    def load(index: int) -> tuple[np.ndarray, Cards]:
        image, header = read_image(files[index], options.hdu) if index else first
        check_cube_size((len(files), *image.shape))
        if image.shape != shape[1:] or not np.can_cast(image.dtype, array.dtype):
            return image, header
        # Each image goes straight into the cube, so that its memory serves for the next.
        array[index] = image
        return array[index], header

    loaded = zip(*thread_map(load, range(len(files))), strict=True)
    images, headers = (dict(zip(files, part, strict=True)) for part in loaded)
    wavelengths = _from_card(str(card), unit, line_center, headers) if given is None else np.sort(given)
    headers = {file: headers[file] for file in np.array(files)[np.argsort(wavelengths, kind="stable")]}
    in_place = list(headers) == files and all(image.base is array for image in images.values())
    cube = _stack(images, headers, wavelengths := np.sort(wavelengths), options, array if in_place else None)
    cube.meta["files"] = [file.name for file in headers]
    exposures = np.array([number(header, "EXPTIME", number(header, "XPOSURE")) for header in headers.values()])
    _equalise_exposures(cube, exposures, folder)
    if card is None and (contradicts(headers, wavelengths) or is_out_of_order(cube.data)):
        pairs = ", ".join(f"{file.name} = {value:.8g}" for file, value in zip(headers, wavelengths, strict=True))
        raise WavelengthsError(
            f"The images in {str(folder)!r} are out of order, by their names, headers or mean profile, if they are "
            f"paired with the wavelengths as {pairs} Angstrom. Give wavelengths= in the order of the file names. If "
            "this pairing is right, use make_cube(maps, wavelengths)."
        )
    return cube


def _stack(
    images: dict[Path, Any], headers: dict[Path, Cards], wavelengths: np.ndarray, options: CubeOptions, array: Any
) -> NDCube:
    """Stack the images, unless ``array`` already has them, if they share one unit and one grid. Else reproject them."""
    scale = None if options.scale is None else parse_scale(options.scale)

    def as_map(file: Path) -> GenericMap:
        smap = map_of_image(images[file], dict(headers[file]), file, scale=options.scale, date=None)
        return build_map(smap.data, disown(standard_cards(smap, repr(str(file)))))

    def placed(file: Path) -> Cards:
        # Making a Map takes longer than reading the image. It is needed only where the limb or sunpy must help.
        with suppress(ValueError):
            if "POINTING" not in middle:
                same = all(_UNRELATED.match(key) or value == stated.get(key) for key, value in headers[file].items())
                same = same and headers[file].keys() == stated.keys() and images[file].shape == shape
                return middle if same else image_header(headers[file], images[file].shape, scale=scale)
        return as_cards(as_map(file).meta)

    central = list(headers)[len(headers) // 2]
    middle, stated, shape = as_cards(as_map(central).meta), headers[central], images[central].shape
    every = [placed(file) for file in headers]
    kinds = {(cards["NAXIS1"], cards["NAXIS2"], cards.get("BUNIT")) for cards in every}
    corners = [axes.linear_position(each, [0, middle["NAXIS1"], 0], [0, 0, middle["NAXIS2"]]) for each in every]
    apart = np.abs(corners - corners[len(every) // 2]).max() / np.sqrt(axes.pixel_area(axes.sky_matrix(middle)))
    if len(kinds) == 1 and apart < _JITTER_PIXELS:
        if array is None:
            array = np.stack([as_float(images[file]) for file in headers])
        cards = {key: value for key, value in grid_cards(middle).items() if not key.startswith("WAVE")}
        wcs = spectral_wcs(cards, checked_wavelengths(wavelengths * u.AA), axis=3, in_air=is_air(options.medium))
        return NDCube(array, wcs, meta=description(cards), unit=middle.get("BUNIT"))
    if len({kind[:2] for kind in kinds}) > 1 and not axes.has_pointing(middle):
        raise ValueError(
            f"The images in {str(min(images).parent)!r} differ in shape, and have no pointing to align by."
        )
    return make_cube([as_map(file) for file in headers], wavelengths * u.AA, medium=options.medium)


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


def _from_card(card: str, unit: Any, line_center: Any, headers: dict[Path, Cards]) -> np.ndarray:
    key = card.upper().removeprefix("HIERARCH ")
    owners: dict[float, Path] = {}
    for file, header in headers.items():
        if np.isnan(value := number(header, key)):
            raise OptionNeededError(f"{str(file)!r} has no number in a card {key}. Name another.", "wavelength_card")
        if owners.setdefault(value, file) != file:
            raise OptionNeededError(
                f"{str(file)!r} and {owners[value].name!r} both have {key} = {value:g}. Put each scan in a folder of "
                "its own, or name another card.",
                "wavelength_card",
            )
    stated = unit_in_text(header["KEYCOMMENTS"][key]) if unit is None else None
    if key == "WAVELNTH" and stated is None and unit is None:
        stated = wavelength_unit(text(header, "WAVEUNIT"))
    return absolute_wavelengths(list(owners) * (stated or u.one), unit, line_center).to_value(u.AA)
