"""A trained SOM as the arrays and attributes of a result file."""

import os
from dataclasses import asdict
from typing import Any

from sunkit_fibril.io.files import existing_file
from sunkit_fibril.io.fits_files import open_fits
from sunkit_fibril.io.results import StoredResult, read_result
from sunkit_fibril.spectra.som.brightness import Brightness
from sunkit_fibril.spectra.som.input import Channels
from sunkit_fibril.spectra.som.model import Model
from sunkit_fibril.spectra.som.scaling import Scaling
from sunkit_fibril.spectra.som.training.training_set import Options

SOM_KIND, SEGMENTATION_KIND = "SpectralSOM", "SpectralSegmentation"
FORMAT_VERSION = 1


def encode_som(model: Model, options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arrays and the attributes to write."""
    arrays = {
        "weights": model.weights,
        "offset": model.scaling.offset,
        "factor": model.scaling.factor,
        "levels": model.brightness.levels,
    }
    if model.brightness.patches is not None:
        arrays["patches"] = model.brightness.patches
    attributes = {"shape": model.shape, "field": model.brightness.field}
    return arrays, attributes | {"channels": asdict(model.channels), "options": asdict(options)}


def decode_som(stored: StoredResult) -> tuple[Model, Options]:
    """Return the model, and the options that it was trained with."""
    weights, offset, factor, levels = (
        stored.arrays[name].astype(float) for name in ("weights", "offset", "factor", "levels")
    )
    rows, columns = stored.attributes["shape"]
    channels = Channels.from_json(stored.attributes["channels"])
    brightness = Brightness(levels, stored.arrays.get("patches"), tuple(stored.attributes.get("field", ())))
    model = Model((rows, columns), channels, Scaling(offset, factor), brightness, weights)
    return model, Options(**stored.attributes["options"])


def read_either(path: str | os.PathLike[str]) -> StoredResult:
    """Read the file of a SOM, or that of a segmentation, which holds one."""
    with open_fits(existing_file(path)) as hdus:
        is_segmentation = hdus[0].header.get("SFKIND") == SEGMENTATION_KIND
    return read_result(path, kind=SEGMENTATION_KIND if is_segmentation else SOM_KIND, version=FORMAT_VERSION)
