"""Training data: folders of images and labels, and the checks that they belong together."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage.morphology import skeletonize
from sunpy.map import GenericMap

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.catalog import curves_of
from sunkit_fibril.fibrils.centrelines.fitting import fit_curves
from sunkit_fibril.fibrils.centrelines.linking import link_chains
from sunkit_fibril.fibrils.centrelines.skeleton import find_chains
from sunkit_fibril.fibrils.centrelines.widths import measure_widths
from sunkit_fibril.fibrils.curves.centring import centre_on_crest
from sunkit_fibril.fibrils.curves.drawing import SHORTEST_FIBRIL
from sunkit_fibril.fibrils.metrics import thicken, unthicken
from sunkit_fibril.fibrils.preprocess import Prepared, prepare_map
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.threshold import threshold_skeleton
from sunkit_fibril.fibrils.training.truth import Frame, labelled_truth
from sunkit_fibril.fibrils.working_image import MIN_WIDTH_PIXELS, SCALE_TOLERANCE
from sunkit_fibril.io.images import read_map
from sunkit_fibril.io.suffixes import IMAGE_SUFFIXES

# Frames this close to a held-out block resemble it too much to be trained on.
_GUARD_FRAMES = 2
# In working pixels. A shorter dash of a threshold tracer may be any mottle.
_SHORTEST_EVIDENCE = 15
_USUAL_WIDTH, _LEAST_WIDTH = 4.0, 2.5

Label: TypeAlias = GenericMap | FibrilTracing | ArrayLike


def read_training_folder(
    folder: str | os.PathLike[str], *, scale: u.Quantity | None = None
) -> tuple[list[GenericMap], list[GenericMap] | None]:
    """
    Read the images in ``folder/image`` and, if it exists, the labels of the same names in ``folder/label``.

    Parameters
    ----------
    folder : path-like
        It holds the two subfolders, or else the images themselves. Images are taken in the order of their
        names, which should be that of time. A label may have another file type than its image.
    scale : `~astropy.units.Quantity`, optional
        The plate scale of the images, as for `read_map`.

    Returns
    -------
    images, labels : list of `~sunpy.map.GenericMap`
        The arguments for `train`; ``labels`` is `None` if there are none.

    Examples
    --------
    >>> import tempfile
    >>> import sunkit_fibril as sf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sf.data.simulate_fibrils(shape=(64, 64)).image.save(f"{folder}/frame.fits")
    ...     images, labels = sf.read_training_folder(folder)
    >>> len(images), labels
    (1, None)
    """
    folder = Path(folder).expanduser()
    labelled = (folder / "label").is_dir()
    image_files = _files_by_name(folder / "image" if labelled or (folder / "image").is_dir() else folder)
    label_files = _files_by_name(folder / "label") if labelled else image_files
    if unpaired := sorted(image_files.keys() ^ label_files.keys()):
        raise ValueError(
            f"The images and labels in {str(folder)!r} do not match: {len(unpaired)} names, such as "
            f"{unpaired[0]!r}, are in only one of image/ and label/. Give each image a label of the same name."
        )
    images = [read_map(file, scale=scale) for file in image_files.values()]
    if not labelled:
        return images, None
    # A label lies on the pixels of its image, so its own scale is never used.
    return images, [read_map(label_files[name], scale=1 * u.arcsec / u.pix) for name in image_files]


def _files_by_name(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {str(folder)!r}; give one that holds the training images.")
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        suffix = next(filter(file.name.lower().endswith, IMAGE_SUFFIXES), None)
        if suffix is None or file.name.startswith("."):
            continue
        name = file.name[: -len(suffix)]
        if files.setdefault(name, file) != file:
            raise ValueError(f"{str(file)!r} and {files[name].name!r} have the same name; keep one of them.")
    if not files:
        raise ValueError(f"The folder {str(folder)!r} is empty of images; put FITS, PNG or JPEG files in it.")
    return files


def make_frames(
    images: Sequence[GenericMap | FibrilTracing],
    labels: Sequence[Label] | None,
    polarity: str,
    *,
    like_labels: bool = False,
) -> list[Frame]:
    """Prepare each image with its fibrils. A tracing brings its own, and the threshold tracer labels a bare image."""
    if not len(images):
        raise ValueError("images is empty; give at least one Map.")
    if labels is not None and len(labels) != len(images):
        raise ValueError(f"There are {len(images)} images but {len(labels)} labels; give one label an image.")
    frames = []
    for index, item in enumerate(images):
        smap, own = (item.image, item) if isinstance(item, FibrilTracing) else (item, None)
        label = own if labels is None else labels[index]
        width = label.min_width if isinstance(label, FibrilTracing) and np.isfinite(label.min_width) else None
        prepare = partial(prepare_map, smap, polarity=polarity, keep_spoiled=True, name=f"images[{index}]")
        prepared = traced = prepare(like_labels=True) if like_labels else prepare(min_width=width)
        # Enlarging would break lines of pixels, so that is left until each scene is cut.
        if traced.working_pixel < (pixel := traced.image.grid.pixel_size) / SCALE_TOLERANCE:
            prepared = prepare(min_width=MIN_WIDTH_PIXELS * pixel * u.arcsec)
        if label is None:
            frame = frame_from_lines(prepared, threshold_skeleton(prepared.working.contrast), complete=False)
        elif isinstance(label, FibrilTracing):
            frame = _frame_from_tracing(prepared, label, index)
        else:
            lines, dashed = _centre_lines(label, prepared, index)
            frame = frame_from_lines(prepared, lines, complete=not dashed)
        frames.append(frame._replace(zoom=traced.working_pixel / prepared.working_pixel))
    if not any(frame.centre_lines.any() for frame in frames):
        raise ValueError("No label marks any fibril, so there is nothing to learn; check the images and labels.")
    return frames


def frame_from_lines(prepared: Prepared, lines: NDArray[np.bool_], *, complete: bool) -> Frame:
    """Return a frame with centre lines."""
    working, grid = prepared.working, prepared.image.grid
    height = (lines & working.valid).astype(np.float32)
    pixels = link_chains(find_chains(height, 0.5), working.contrast)
    pixels = pixels.select(pixels.sizes >= (SHORTEST_FIBRIL if complete else _SHORTEST_EVIDENCE))
    curves = fit_curves(pixels, centre_on_crest(pixels, height), working, grid.pixel_matrix, "parametric")
    curves = measure_widths(curves, prepared.observed, grid, prepared.working_pixel, bright=prepared.bright)
    return _frame(prepared, lines, curves.with_fields(width=curves.properties["width"][curves.owners]), complete)


def _frame_from_tracing(prepared: Prepared, tracing: FibrilTracing, index: int) -> Frame:
    _check_shape(tracing.mask.data.shape, prepared, index)
    return _frame(prepared, _on_working_grid(tracing.mask.data > 0, prepared), curves_of(tracing.points), True)


def _frame(prepared: Prepared, lines: NDArray[np.bool_], curves: Curves, complete: bool) -> Frame:
    """Return a frame, given the fibrils as pixels, and as ``curves`` on the input with their ``width`` in arcsec."""
    working = prepared.working
    intensity, contrast = (
        np.clip(plane, -1e4, 1e4).astype(np.float16) for plane in (working.intensity, working.contrast)
    )
    width = np.maximum(np.nan_to_num(curves["width"] / prepared.working_pixel, nan=_USUAL_WIDTH), _LEAST_WIDTH)
    truth = labelled_truth(curves.with_points(working.from_input(curves.points)), width, complete=complete)
    incomplete = np.broadcast_to(not complete, lines.shape)
    return Frame(intensity, contrast, working.valid, lines & working.valid, truth, incomplete, prepared.coarse_disk)


def _check_shape(shape: tuple[int, ...], prepared: Prepared, index: int) -> None:
    if shape != prepared.image.grid.shape:
        raise ValueError(
            f"labels[{index}] has shape {shape} but its image {prepared.image.grid.shape}; "
            "they must share their pixels."
        )


def _on_working_grid(thin: NDArray[np.bool_], prepared: Prepared) -> NDArray[np.bool_]:
    points = prepared.working.from_input(np.dot(np.argwhere(thin), [1j, 1]))
    x, y = np.round([points.real, points.imag]).astype(int)
    lines = np.zeros(prepared.working.valid.shape, bool)
    lines.flat[np.ravel_multi_index((y, x), lines.shape, mode="clip")] = True
    return lines


def _centre_lines(label: GenericMap | ArrayLike, prepared: Prepared, index: int) -> tuple[NDArray[np.bool_], bool]:
    """Return the thinned label, and whether it is in the convention of the GST labels, which are mere dashes."""
    name, working = f"labels[{index}]", prepared.working
    values = np.asarray(label.data if isinstance(label, GenericMap) else label)
    _check_shape(values.shape, prepared, index)
    marked = values > 0
    if not ((values == 0) | (values == values.max())).all() or values.min() < 0:
        raise ValueError(
            f"{name} is not binary: it has {len(np.unique(values))} values, from {values.min()} to {values.max()}. "
            "Use 0 for the background and one value for fibrils, and store it as PNG or FITS, never JPEG."
        )
    if marked.mean() > 0.5:
        raise ValueError(f"{name} looks inverted: it marks {marked.mean():.0%} of the image. Make the background 0.")
    thin = unthicken(marked, origin="lower")
    # Labels in the GST convention are undone exactly; thinning would leave them half a pixel off.
    inner = np.s_[1:-1, 1:-1]
    in_convention = np.array_equal(thicken(thin, origin="lower")[inner], marked[inner])
    in_convention &= bool(unthicken(thin, origin="lower").sum() <= 0.15 * thin.sum())
    lines = _on_working_grid(thin if in_convention else skeletonize(marked), prepared)
    on_lines = working.contrast[lines & working.valid]
    if on_lines.size > 100 and np.median(on_lines) < 0.15:
        raise ValueError(
            f"{name} does not match its image: the lines do not lie on its fibrils. Check that the two are in the "
            "same order and the same way up, and that polarity is right."
        )
    return lines, in_convention


def split_frames(count: int, validation: float) -> tuple[list[int], list[int]]:
    """Return the frames to train on and those held out: up to five blocks, as neighbours in time are alike."""
    if not 0 <= validation <= 0.5:
        raise ValueError(f"validation is {validation!r}; give the share of images to hold out, from 0 to 0.5.")
    held = min(max(round(validation * count), 1 if validation else 0), count - 1)
    blocks = min(max(held // 4, 1), 5)
    size = held // blocks
    starts = [(count - size) * (block + 1) // (blocks + 1) for block in range(blocks)]
    held_out = sorted({start + index for start in starts for index in range(size)})
    guard = min(_GUARD_FRAMES, size // 2)
    return [index for index in range(count) if all(abs(index - other) > guard for other in held_out)], held_out
