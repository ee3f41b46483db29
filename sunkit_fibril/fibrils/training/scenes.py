"""Random training scenes: simulated skies, and real images with fibrils planted in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, special

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.data.simulate.grounds import combed_field, granulation, mottling, polar_field
from sunkit_fibril.data.simulate.layers import Plane, Positions, Style, grow_layer, log_uniform, summed_depth
from sunkit_fibril.fibrils.normalise import intensity_step, sample_of
from sunkit_fibril.fibrils.pyramid import local_contrast
from sunkit_fibril.fibrils.training.truth import Frame, Scene, doubtful_valleys, join_truths, moved, seen_in, truth_of
from sunkit_fibril.fibrils.working_image import resize_mask, resize_valid

SHAPE = (304, 304)
# Those of the kinds of sky in `simulated_image`.
_SHARES = (0.17, 0.18, 0.2, 0.18, 0.11, 0.08, 0.08)
#: Shares that give only lone fibrils, filaments and granulation.
SPARSE = (0, 0, 0, 0.5, 0.5, 0, 0)


class Drawing(NamedTuple):
    """A scene before it is observed."""

    image: Plane
    truth: Curves
    #: How much a valley that is no listed fibril counts as background.
    certainty: float = 1.0


def random_scene(
    frames: Sequence[Frame], rng: Generator, real_share: float = 0.45, shares: Sequence[float] = _SHARES
) -> Scene:
    """Return a scene of a random kind. Real frames are resolved fields, full disks, or images that hold no fibril."""
    if rng.random() < real_share:
        kind = rng.choice(3, p=[0.5, 0.3, 0.2])
        group = [frame for frame in frames if (int(frame.coarse) if len(frame.truth) else 2) == kind] or frames
        if scene := _planted(group[int(rng.integers(len(group)))], rng):
            return scene
    image, valid, sky = simulated_image(rng, shares)
    contrast = local_contrast(image, valid, intensity_step(sample_of(image, valid)))
    doubt = doubtful_valleys(contrast) if sky.certainty < 1 else None
    return Scene(image, contrast, valid, seen_in(sky.truth, contrast), doubt, sky.certainty)


def simulated_image(rng: Generator, shares: Sequence[float] = _SHARES) -> tuple[Plane, NDArray[np.bool_], Drawing]:
    """Return a sky of a random kind as a random telescope would see it, its valid pixels, and the sky itself."""
    kinds = (_crowded, _canopy, _plage, _scattered, _photosphere, _empty, _clouds)
    sky = kinds[rng.choice(len(kinds), p=shares)](rng)
    return *_spoil(sky.image, rng), sky


def _field(rng: Generator, shape: tuple[int, int] = SHAPE) -> Positions:
    if rng.random() < 0.4:
        return polar_field(shape, rng, int(rng.integers(1, 9)))
    return combed_field(shape, rng, log_uniform(rng, 30, 140), rng.uniform(0.1, 0.9))


def _patchy(field: Positions, rng: Generator, cover: float) -> Positions:
    """Keep fibrils to about the share ``cover`` of a field."""
    return field * (special.expit(4 * (mottling(field.shape, rng, rng.uniform(3, 8)) + special.ndtri(cover))) + 1e-6)


def _ground(rng: Generator, rms: float) -> Plane:
    """Return a background of about 1, mottled by ``rms``."""
    stretch = (1 + rng.random() ** 3) * np.exp(1j * rng.uniform(0, np.pi))
    if rng.random() < 0.5:
        texture = mottling(SHAPE, rng, log_uniform(rng, 0.7, 10), stretch=stretch)
    else:
        grain, slope = log_uniform(rng, 0.3, 2.5), rng.uniform(0.4, 2.0)
        texture = mottling(SHAPE, rng, grain, slope=slope, stretch=stretch)
        texture /= np.std(texture - ndimage.uniform_filter(texture, 25))
    if rng.random() < 0.3:
        texture *= np.exp(rng.uniform(0.1, 0.6) * mottling(SHAPE, rng, rng.uniform(8, 40)))
    shading = rng.uniform(0, 0.5) * (rng.random() < 0.7) * mottling(SHAPE, rng, rng.uniform(22, 70))
    return np.exp(np.clip(rms * texture + shading, -4, 4))


def _seen(image: Plane, rng: Generator, noise: float) -> Plane:
    """Add seeing and noise."""
    image = ndimage.gaussian_filter(image, rng.uniform(0.3, 0.9))
    white = rng.random() < 0.6
    grain = rng.standard_normal(SHAPE, np.float32) if white else mottling(SHAPE, rng, rng.uniform(0.3, 0.9))
    return image + noise * grain * np.abs(image) ** rng.uniform(0, 1)


def _absorb(image: Plane, layers: Sequence[Curves], rng: Generator, floor: float = 0) -> tuple[Plane, Curves]:
    """Lay the layers over an image, lowest first. They shine with up to the share ``floor`` of its smoothed light."""
    glow = ndimage.uniform_filter(image, 41) if floor else 0
    clean, shape = np.ones_like(image), (image.shape[0], image.shape[1])
    for layer in layers:
        through, source = np.exp(-np.clip(summed_depth(layer, shape), -2, 30)), floor * rng.uniform(0.6, 1)
        image, clean = through * (image - source * glow) + source * glow, through * (clean - source) + source
    return image, join_truths([truth_of(layer, clean) for layer in layers])


def _style(rng: Generator, width: tuple[float, float], depth: tuple[float, float], crowding: float) -> Style:
    shortest = log_uniform(rng, 4.5, 12)
    return Style(
        width,
        (shortest, shortest * log_uniform(rng, 2, 9)),
        depth,
        crowding,
        gap=rng.uniform(0.55, 0.95),
        scatter=rng.uniform(0, 0.4) ** 2,
        bend=rng.uniform(0, 0.6) ** 2,
        ripple=rng.uniform(0.02, 0.3),
        taper=rng.uniform(0, 0.4) * (rng.random() < 0.65),
        broken=rng.uniform(0, 0.15),
        end_gap=rng.uniform(0.4, 1),
    )


def _crowded(rng: Generator) -> Drawing:
    """Draw the core of H-alpha: layer upon layer of bundles, fibrils and threads, bright and dark."""
    field, depth = _field(rng), log_uniform(rng, 0.1, 0.5)
    fine, layers = log_uniform(rng, 1.8, 4.5), []
    for size, chance in ((1, 0.8), (3, 0.6), (-1.3, 0.6), (1.6, 0.8), (1, 0.7), (5, 0.3), (1.5, 0.3)):
        if rng.random() < chance:
            strength = np.sign(size) * depth * abs(size) ** 0.6 * log_uniform(rng, 0.4, 1.3)
            widths = (fine * abs(size), fine * abs(size) * rng.uniform(1.3, 2.2))
            style = _style(rng, widths, (strength / 2.5, strength), log_uniform(rng, 0.3, 2.5))
            turn = rng.normal(0, 0.05) if rng.random() < 0.85 else rng.uniform(0, np.pi)
            cover = _patchy(field * np.exp(1j * turn), rng, rng.uniform(0.3, 0.99))
            layers.append(grow_layer(cover, SHAPE, style._replace(gap=rng.uniform(0.35, 0.8)), rng))
    image, truth = _absorb(_ground(rng, depth * log_uniform(rng, 0.02, 0.25)), layers, rng, rng.uniform(0, 0.6))
    return Drawing(_seen(image, rng, depth * log_uniform(rng, 0.003, 0.1)), truth, 0.15)


def _canopy(rng: Generator) -> Drawing:
    """Draw fibrils that are told apart, of many widths, under others that cross them."""
    field, depth = _field(rng), log_uniform(rng, 0.1, 0.6)
    finest = log_uniform(rng, 1.5, 4.5)
    widths, depths = (finest, finest * log_uniform(rng, 1.6, 9)), (depth / log_uniform(rng, 1.3, 5), depth)
    layers = [grow_layer(field, SHAPE, _style(rng, widths, depths, log_uniform(rng, 0.15, 3)), rng)]
    if rng.random() < 0.7:
        crossing = field * np.exp(1j * rng.choice([-1, 1]) * rng.uniform(0.25, 1.57))
        style = _style(rng, widths, depths, log_uniform(rng, 0.03, 0.5))._replace(aspect=(9, 70))
        layers.append(grow_layer(crossing, SHAPE, style, rng))
    image, truth = _absorb(_ground(rng, depth * log_uniform(rng, 0.03, 0.35)), layers, rng)
    return Drawing(_seen(image, rng, depth * log_uniform(rng, 0.008, 0.25)), truth)


def _packed(rng: Generator, depth: float, cover: float, shape: tuple[int, int] = SHAPE) -> Curves:
    """Return short fibrils that lie side by side and end to end, at times with long ones among them."""
    finest, longest = log_uniform(rng, 1.6, 4), log_uniform(rng, 6, 11) if rng.random() < 0.75 else 25
    depths = (depth / log_uniform(rng, 1.3, 3), depth)
    style = _style(rng, (finest, finest * log_uniform(rng, 1.4, 3.5)), depths, log_uniform(rng, 1.5, 12))
    style = style._replace(aspect=(4, longest), gap=rng.uniform(0.42, 0.75), scatter=rng.uniform(0.03, 0.22), broken=0)
    style = style._replace(bend=style.bend / 2, taper=style.taper * 1.5, end_gap=rng.uniform(0.2, 0.7))
    return grow_layer(_patchy(_field(rng, shape), rng, cover), shape, style, rng)


def _plage(rng: Generator) -> Drawing:
    """Draw short, packed fibrils, which may overlap like shingles, or lie under a few long ones."""
    depth = log_uniform(rng, 0.15, 0.7)
    layers = [_packed(rng, depth, 0.999)]
    if rng.random() < 0.3:
        headings = combed_field(SHAPE, rng, 80, 0.15)
        turn = np.exp(1j * np.angle(np.sum(layers[0].tangents() ** 2) + 1e-9) / 2) / headings.mean()
        style = _style(rng, (2.5, 8), (depth / 2, depth), log_uniform(rng, 0.2, 1))._replace(aspect=(4, 10), taper=0.6)
        layers.append(grow_layer(headings * turn / abs(turn), SHAPE, style, rng))
    if rng.random() < 0.3:
        layers.append(_lone_fibrils(rng, depth * log_uniform(rng, 0.8, 1.6)))
    image, truth = _absorb(_ground(rng, depth * log_uniform(rng, 0.03, 0.3)), layers, rng)
    return Drawing(_seen(image, rng, depth * log_uniform(rng, 0.008, 0.15)), truth)


def _lone_fibrils(rng: Generator, depth: float, shape: tuple[int, int] = SHAPE) -> Curves:
    """Return lines, arcs and hooks at all angles."""
    finest = log_uniform(rng, 2.2, 6) if rng.random() < 0.78 else log_uniform(rng, 8, 28)
    widths, depths = (finest, finest * log_uniform(rng, 1.2, 3)), (depth * 0.75, depth * 1.4)
    style = _style(rng, widths, depths, rng.uniform(0.1, 0.6))._replace(aspect=(6, 30), gap=rng.uniform(1, 2))
    style = style._replace(scatter=2, bend=3.2 * rng.random() ** 1.3, ripple=style.ripple * rng.random())
    style = style._replace(broken=4 * style.broken)
    return grow_layer(combed_field(shape, rng, 60, rng.uniform(0, 0.5)), shape, style, rng)


def _kinked(layer: Curves, rng: Generator) -> Curves:
    """Break some long fibrils into two that meet at an angle, as at a shared footpoint."""
    middles = (layer.starts[:-1] + layer.starts[1:]) // 2
    broken = (rng.random(len(layer)) < 0.5) & (layer.lengths > 12 * layer.mean(layer["width"]))
    turn = np.exp(1j * broken * rng.uniform(0.5, 1.4, len(layer)) * rng.choice([-1, 1], len(layer)))[layer.owners]
    corner, beyond = layer.points[middles][layer.owners], np.arange(len(layer.points)) >= middles[layer.owners]
    points = np.where(beyond, corner + turn * (layer.points - corner), layer.points)
    return Curves(points, np.union1d(layer.starts, middles[broken]), layer.fields)


def _filaments(rng: Generator, depth: float, shape: tuple[int, int] = SHAPE) -> tuple[Curves, Curves]:
    """Return the smooth spines of some filaments, and their ragged bodies."""
    style = Style((3, 16), (5, 35), (depth * 0.7, depth * 1.5), 0.12, 2, 2, 0.9, rng.uniform(0.2, 0.55), 0.3, 0.4)
    spine = grow_layer(combed_field(shape, rng, 25, rng.uniform(0.1, 0.5)), shape, style, rng)
    noise = rng.normal(size=(3, len(spine.points)))
    aside, swell, clump = ndimage.gaussian_filter1d(noise, 4) * 3.8 * rng.uniform(0.3, 1.4) if noise.size else noise
    points = spine.points + 0.13j * spine.tangents() * spine["width"] * ndimage.gaussian_filter1d(aside, 2)
    body = spine.with_fields(width=spine["width"] * np.exp(0.25 * swell), depth=spine["depth"] * np.exp(0.4 * clump))
    return spine, body.with_points(points)


def _scattered(rng: Generator) -> Drawing:
    """Draw a few fibrils or filaments, from barely visible to free of noise."""
    depth = log_uniform(rng, 0.05, 0.8)
    clutter = depth / (log_uniform(rng, 1.6, 10) if rng.random() < 0.6 else log_uniform(rng, 10, 2000))
    ground = _ground(rng, clutter) if rng.random() < 0.85 else np.ones(SHAPE, np.float32)
    if rng.random() < 0.3:
        spine, body = _filaments(rng, depth)
        image, truth = _absorb(ground, [body], rng)[0], truth_of(spine)
    else:
        layer = _lone_fibrils(rng, depth)
        image, truth = _absorb(ground, [_kinked(layer, rng) if rng.random() < 0.4 else layer], rng)
    return Drawing(_seen(image, rng, clutter * log_uniform(rng, 0.05, 1)), truth)


def _photosphere(rng: Generator) -> Drawing:
    """Draw granulation, as in white light or, with a few fibrils over it, in the wings of H-alpha."""
    rms = log_uniform(rng, 0.03, 0.15)
    cells = granulation(SHAPE, rng, log_uniform(rng, 5, 38)) * (1 if rng.random() < 0.9 else -1)
    image = np.exp(rms * (cells + rng.uniform(0, 0.6) * mottling(SHAPE, rng, rng.uniform(8, 30))))
    layers = []
    if rng.random() < 0.35:
        depth = rms * log_uniform(rng, 2, 8)
        style = _style(rng, (2.5, 9), (depth * 0.7, depth * 1.4), log_uniform(rng, 0.05, 1))._replace(aspect=(8, 35))
        layers.append(grow_layer(_patchy(_field(rng), rng, rng.uniform(0.2, 0.9)), SHAPE, style, rng))
    image, truth = _absorb(image, layers, rng)
    return Drawing(_seen(image, rng, rms * log_uniform(rng, 0.01, 0.4)), truth)


def _empty(rng: Generator) -> Drawing:
    """Draw mottling, noise, bright ridges and ramps."""
    rms, choice = log_uniform(rng, 0.01, 0.25), rng.random()
    if choice < 0.1:
        y, x = np.indices(SHAPE) / SHAPE[0] - rng.random((2, 1, 1))
        slopes = rng.standard_normal(3) * log_uniform(rng, 5, 300) * (rng.random(3) < [1, 0.7, 0.4])
        ramp = slopes[0] * x + slopes[1] * y + slopes[2] * (x * x + y * y)
        return Drawing((np.round(ramp) if rng.random() < 0.7 else ramp).astype(np.float32), join_truths([]))
    layers = [_lone_fibrils(rng, -rms * log_uniform(rng, 2, 8))] if choice < 0.25 else []
    image, truth = _absorb(_ground(rng, rms), layers, rng)
    return Drawing(_seen(image, rng, rms * log_uniform(rng, 0.003, 10)), truth)


def _clouds(rng: Generator) -> Drawing:
    """Draw noise with structure at every scale, which is full of long valleys that mean nothing."""
    texture = mottling(SHAPE, rng, log_uniform(rng, 0.2, 1.5), slope=rng.uniform(0.9, 1.9))
    return Drawing(np.exp(log_uniform(rng, 0.05, 0.4) * texture), join_truths([]))


def beyond_edge(shape: tuple[int, ...], rng: Generator) -> Plane:
    """Return the distance outside a random straight or round edge, which is negative over most of the image."""
    y, x = np.indices(shape, np.float32) - np.array(shape, np.float32)[:, None, None] / 2
    radius, angle = log_uniform(rng, 0.4, 100) * min(shape), rng.uniform(0, 2 * np.pi)
    angle = angle if rng.random() < 0.7 else rng.integers(4) * np.pi / 2
    offset = max(radius - rng.uniform(0.05, 0.4) * min(shape), 0)
    return (np.hypot(x - offset * np.cos(angle), y - offset * np.sin(angle)) - radius).astype(np.float32)


def _spoil(image: Plane, rng: Generator) -> tuple[Plane, NDArray[np.bool_]]:
    """Add, at times, what is no fibril: spots, edges, stripes, weak fringes, digitisation and missing pixels."""
    shape = image.shape
    y, x = np.indices(shape, np.float32)
    texture = float(np.std(image - ndimage.uniform_filter(image, 15))) + 1e-6
    for _ in range(rng.integers(1, 9) if rng.random() < 0.3 else 0):
        radius = np.hypot(x - rng.uniform(0, shape[1]), (y - rng.uniform(0, shape[0])) * rng.uniform(0.65, 1.5))
        spot = np.exp(-(np.minimum(radius / log_uniform(rng, 1.2, 25), 4) ** rng.uniform(2, 3)))
        image = image + texture * log_uniform(rng, 2, 20) * rng.choice([-1, 1]) * spot
    if rng.random() < 0.12:
        # The gaps between patches of plage are dark only by comparison.
        patches = (
            mottling(shape, rng, log_uniform(rng, 1.5, 7), slope=0.7) + mottling(shape, rng, 35) - rng.uniform(1.3, 2.5)
        )
        image = image + texture * log_uniform(rng, 3, 20) * special.expit(patches * rng.uniform(2, 8))
    if rng.random() < 0.12:
        step = special.expit(beyond_edge(shape, rng) / log_uniform(rng, 0.1, 4))
        image = image + texture * log_uniform(rng, 2, 80) * rng.choice([-1, 1]) * step
    if rng.random() < 0.05:
        stripes = rng.standard_normal((shape[0], 1)) * (rng.random((shape[0], 1)) < log_uniform(rng, 0.02, 5))
        image = image + (texture * log_uniform(rng, 0.2, 2) * stripes).astype(np.float32)
    if rng.random() < 0.04:
        wave = 2 * np.pi / log_uniform(rng, 4, 30) * np.exp(1j * rng.uniform(0, np.pi))
        image = image + texture * log_uniform(rng, 0.2, 0.8) * np.sin(wave.real * x + wave.imag * y)
    if rng.random() < 0.1:
        image = np.round(image / (texture * log_uniform(rng, 0.1, 1)))
    valid = beyond_edge(shape, rng) < 0 if rng.random() < 0.15 else np.ones(shape, bool)
    if rng.random() < 0.05:
        valid &= mottling(shape, rng, log_uniform(rng, 1.5, 12)) < 2.2
    return (image - np.median(image[::8, ::8])).astype(np.float32), valid


def _planted(frame: Frame, rng: Generator) -> Scene | None:
    """Return a part of a real image on other pixels, under more noise, and often with fibrils laid over it."""
    zoom = (1.0, log_uniform(rng, 0.7, 1.8), log_uniform(rng, 1.8, 4))[rng.choice(3, p=[0.55, 0.25, 0.2])]
    size = np.minimum(np.round(np.array(SHAPE) * zoom * frame.zoom).astype(int), frame.valid.shape)
    # Labelled fibrils may lie in a small part of a frame, as around the active regions of a full disk.
    labelled = rng.random() < 0.3 and len(frame.truth)
    places = np.argwhere((frame.centre_lines if labelled else frame.valid)[::4, ::4]) * 4
    if not len(places):
        return None
    low, left = np.clip(places[rng.integers(len(places))] - size // 2, 0, frame.valid.shape - size)
    part = np.s_[low : low + size[0], left : left + size[1]]
    rows, columns = np.maximum(size / zoom / frame.zoom, 16).round()
    shape = (int(rows), int(columns))
    image, valid = resize_valid(frame.intensity[part].astype(np.float32), frame.valid[part], shape)
    if valid.mean() < 0.05:
        return None
    truth = moved(frame.truth, complex(left, low), *(size / shape)[::-1])
    floor, top = np.quantile(image[valid], [0.002, 0.9])
    image = np.maximum(image - floor + (top - floor + 1e-6) * log_uniform(rng, 0.2, 4), 1e-3)
    image = np.where(valid, image / np.median(image[valid]), 1).astype(np.float32)
    texture = 1.48 * float(np.median(np.abs(np.log(image / ndimage.uniform_filter(image, 19)))[valid])) + 1e-4
    if rng.random() < (0.65 if len(frame.truth) else 0.3):
        layer, drawn = _to_plant(rng, texture, shape, coarse=frame.coarse)
        image, truth = _absorb(image, [drawn], rng)[0], join_truths([truth, truth_of(layer)])
    spots = _sunspots(rng, shape) if frame.coarse and rng.random() < 0.4 else np.zeros(shape, np.float32)
    image = image * np.exp(-texture * log_uniform(rng, 4, 16) * spots)
    if rng.random() < (0.6 if zoom > 1.1 else 0.15):
        image = ndimage.gaussian_filter(image, rng.uniform(0.3, 1.1))
    noise = texture * rng.uniform(0, 0.8) * mottling(shape, rng, max(rng.uniform(-0.7, 0.7), 0))
    contrast = local_contrast(image, valid, 0)
    doubt = doubtful_valleys(contrast) * resize_mask(frame.incomplete[part], shape) * (spots < 0.2)
    truth = seen_in(truth, contrast)
    truth = truth.keep_points(truth.at(spots) < 0.4)
    # Binned this much, a real image has no labels left to set against its many shallow valleys.
    certainty = 0.08 if zoom > 1.8 else 0.0
    return Scene(image, contrast, valid, truth, doubt, certainty, local_contrast(image + noise, valid, 0))


def _sunspots(rng: Generator, shape: tuple[int, int]) -> Plane:
    """Return the optical depth, up to about 1, of a few groups of umbrae with their penumbrae."""
    y, x = np.indices(shape, np.float32)
    places, depth = x + 1j * y + 1.2 * mottling(shape, rng, 4), np.zeros(shape, np.float32)
    for _ in range(rng.integers(2, 6)):
        centre, radius = complex(*rng.uniform(0, shape[::-1])), log_uniform(rng, 2.5, 14)
        for _ in range(rng.integers(1, 4)):
            turned = (places - centre) * np.exp(1j * rng.uniform(0, np.pi)) / radius
            distance = np.hypot(turned.real, turned.imag * rng.uniform(1, 1.7))
            spot = 0.75 * special.expit(6 - 6 * distance) + 0.25 * special.expit(8 - 4 * distance)
            depth = np.maximum(depth, spot.astype(np.float32))
            centre, radius = centre + 2.5 * radius * complex(*rng.normal(size=2)), radius * rng.uniform(0.5, 1)
    return depth


def _to_plant(rng: Generator, texture: float, shape: tuple[int, int], *, coarse: bool) -> tuple[Curves, Curves]:
    """Return fibrils for an image of this ``texture``, as they are labelled and as they are drawn."""
    choice = rng.random()
    if choice < (0.45 if coarse else 0.15):
        return _filaments(rng, texture * log_uniform(rng, 2.5, 14), shape)
    if coarse and choice < 0.7:
        depth = texture * log_uniform(rng, 1.5, 3.5)
        style = Style((2.5, 5), (5, 13), (depth * 0.7, depth * 1.3), rng.uniform(0.5, 2), 0.7, 0.12, 0.2, 0.25, 0.35)
        layer = grow_layer(_patchy(_field(rng, shape), rng, rng.uniform(0.1, 0.5)), shape, style, rng)
    elif not coarse and choice < 0.27:
        layer = _packed(rng, texture * log_uniform(rng, 4, 9), rng.uniform(0.2, 0.6), shape)
    else:
        depth = texture * log_uniform(rng, 2.5, 7)
        style = _style(rng, (2.5, 20), (depth * 0.8, depth * 1.2), rng.uniform(0.08, 0.3))._replace(aspect=(7, 60))
        layer = grow_layer(_field(rng, shape), shape, style._replace(gap=1), rng)
    return layer, layer
