"""The self-organizing map as users meet it, and the segmentation that it makes and that keeps it."""

import os
from copy import copy
from dataclasses import asdict
from typing import Any, Literal

import astropy.units as u
import numpy as np

from sunkit_fibril._utils.rng import Rng, draw_seed
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.files import existing_file
from sunkit_fibril.io.results import kind_of_result, read_result, write_result
from sunkit_fibril.spectra.som.brightness import unit_factors
from sunkit_fibril.spectra.som.class_maps import ClassMaps
from sunkit_fibril.spectra.som.input import Channels, open_scan, open_scans
from sunkit_fibril.spectra.som.lattice import check_shape
from sunkit_fibril.spectra.som.model import Classes, Model
from sunkit_fibril.spectra.som.options import Options
from sunkit_fibril.spectra.som.sweep import DEFAULT_SHAPES, train_best_lattice
from sunkit_fibril.spectra.som.training.training_set import TrainingSet

_SOM, _SEGMENTATION, _VERSION = "SpectralSOM", "SpectralSegmentation", 1


class SpectralSOM:
    """
    A self-organizing map that sorts spectra into classes, and gives later scans the same classes.

    Classes are numbered from 1, row by row. Intensity rises along the lattice's longer side (from row to row, if it is
    square), and the line core becomes shallower along the other side. On a square lattice the umbra therefore tends to
    be the last class of the first row, and plage the last class of all.

    Parameters
    ----------
    shape : `tuple` of `int` or "auto", optional
        Rows and columns of the lattice. "auto" takes the lowest Davies-Bouldin index of `sweep_lattices`.
    window : `~astropy.units.Quantity` or "all", optional
        The wavelengths of a cube to train on, as for `fit_line` and with the same default, except that a scan of 25
        wavelengths or fewer is used whole. The trained SOM keeps its `wavelengths`, and takes those from later cubes.
    method : {"batch", "online"}, optional
        "batch" starts from nodes that the data determine, so its classes are repeatable. "online" is the algorithm of
        Schilliro & Romano (2021), which starts from random nodes.
    epochs : `int`, optional
        The number of passes over the training spectra. The default is 60 for batch training (5 for a warm start) and
        20 for online training.
    training_size : `int` or "all", optional
        How many evenly spread spectra of a scan to train on, all of which are held in memory. By default 16384, or
        64 for each node if that is more. A scan with fewer than 2.5 times as many pixels is used whole. Every pixel is
        classified in any case.
    sigma_0, tau_0 : `float`, optional
        Online only. The neighbourhood is ``sigma_0 * exp(-t / tau_0)`` nodes wide after ``t`` spectra have been
        presented. By default it shrinks from half the longer side to 0.2.
    eta_0, tau_n : `float`, optional
        Online only. The learning rate is ``eta_0 * exp(-t / tau_n)``. By default it falls from 0.5 to 0.002.
    rng : `int` or `numpy.random.Generator`, optional
        The seed for the initial nodes and the order of spectra in online training. Batch training is not random.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> first, later = (sf.data.simulate_scan(shape=(40, 40), rng=seed).cube for seed in (0, 1))
    >>> som = sf.SpectralSOM((2, 2)).fit(first)
    >>> [int(som.predict(cube).labels.data[20, 20]) for cube in (first, later)]  # The umbra
    [2, 2]
    """

    def __init__(
        self,
        shape: tuple[int, int] | Literal["auto"] = (4, 4),
        *,
        window: u.Quantity | Literal["all"] | None = None,
        method: Literal["batch", "online"] = "batch",
        epochs: int | None = None,
        training_size: int | Literal["all"] | None = None,
        sigma_0: float | None = None,
        tau_0: float | None = None,
        eta_0: float | None = None,
        tau_n: float | None = None,
        rng: Rng = 0,
    ) -> None:
        self._shape = None if isinstance(shape, str) and shape == "auto" else check_shape(shape)
        self._options = Options(method, epochs, training_size, sigma_0, tau_0, eta_0, tau_n, draw_seed(rng))
        self._window = window
        self._trained: Model | None = None

    def __repr__(self) -> str:
        state = f"trained on a {self._trained.channels.kind}" if self._trained else "untrained"
        return f"<SpectralSOM: shape {self.shape}, {self._options.method}, {state}>"

    @property
    def shape(self) -> tuple[int, int] | Literal["auto"]:
        """Rows and columns of the lattice. It is "auto" only before training."""
        return self._trained.shape if self._trained else self._shape or "auto"

    @property
    def weights(self) -> np.ndarray:
        """The nodes as (row, column, channel), in the training data's units; 0 in a channel that had no values."""
        return self._model.scaling.undo(self._model.weights).reshape(*self._model.shape, -1)

    @property
    def wavelengths(self) -> u.Quantity | None:
        """The wavelengths that a cube must have, in ascending order; `None` if trained on Maps or a line fit."""
        wavelengths = self._model.channels.wavelengths
        return wavelengths * u.AA if wavelengths else None

    @property
    def fingerprint(self) -> str:
        """A checksum of the trained SOM, stored in Maps as ``SOMID``. Results that share it share their classes."""
        return self._model.fingerprint

    def fit(self, cubes: Any, *, warm_start: bool = False) -> "SpectralSOM":
        """
        Train on one scan or several, and return this SOM.

        Masked and non-finite spectra, and those with a hot pixel, take no part.

        Parameters
        ----------
        cubes : `~ndcube.NDCube`, `LineFit`, `list` of Maps, `~ndcube.NDCubeSequence`, or an iterable of the first three
            Each scan is sampled and scaled to the exposure of the first. A generator needs only one scan in memory.
        warm_start : `bool`, optional
            Continue training the present nodes, which keep their class numbers and normalisation. Segmentations that
            were made earlier do not change.

        Returns
        -------
        `SpectralSOM`

        Examples
        --------
        >>> import sunkit_fibril as sf
        >>> cubes = [sf.data.simulate_scan(shape=(40, 40), rng=seed).cube for seed in range(3)]
        >>> sf.SpectralSOM((2, 3)).fit(cubes[:2]).fit(cubes[2], warm_start=True).weights.shape
        (2, 3, 17)
        """
        start = self._model if warm_start else None
        size = self._options.sample_size(start.shape if start else self._shape or DEFAULT_SHAPES[-1])
        training = TrainingSet.gather(open_scans(cubes, self._window, start.channels if start else None), size, start)
        if start:
            self._trained = training.adapt(start, self._options)
        elif self._shape:
            self._trained = training.train(self._shape, self._options)
        else:
            self._trained = train_best_lattice(training, self._options)
        return self

    def predict(self, cube: Any, *, brightness: Any = None) -> "SpectralSegmentation":
        """
        Give each pixel of a scan the class of its nearest node.

        Parameters
        ----------
        cube : `~ndcube.NDCube`, `LineFit` or `list` of Maps
            Data of the kind trained on, with the same Maps, or with the same wavelengths and any beyond them.
            The field of view may differ.
        brightness : `float`, optional
            The factor by which exposure and sky transparency have scaled the data since training. It is divided out.
            For Maps, give one number or one for each. By default it is measured on the part of the field that has not
            changed, so a flare or another local brightening is kept.

        Returns
        -------
        `SpectralSegmentation`

        Examples
        --------
        >>> import sunkit_fibril as sf
        >>> cube = sf.data.simulate_scan(shape=(40, 40)).cube
        >>> round(sf.SpectralSOM().fit(cube).predict(cube * 0.8).brightness, 3)
        0.8
        """
        model = self._model
        scan = open_scan(cube).matching(model.channels)
        if brightness is None:
            gains = model.measure_brightness(scan)
        else:
            gains = _checked_brightness(brightness, model) * unit_factors(model.channels, scan.channels)
        return SpectralSegmentation(copy(self), model.classify(scan, gains))

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """
        Save the trained SOM as a FITS file.

        Parameters
        ----------
        path : path-like
            The file to write.
        overwrite : `bool`, optional
            Whether to replace a file that exists.
        """
        arrays, attributes = self._model.stored()
        write_result(path, kind=_SOM, version=_VERSION, arrays=arrays, attributes=attributes, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "SpectralSOM":
        """
        Read a trained SOM.

        Parameters
        ----------
        path : path-like
            A file from `SpectralSOM.write` or `SpectralSegmentation.write`.

        Returns
        -------
        `SpectralSOM`
        """
        kind = _SEGMENTATION if kind_of_result(existing_file(path)) == _SEGMENTATION else _SOM
        return cls._of(Model.restore(read_result(path, kind=kind, version=_VERSION)))

    @classmethod
    def _of(cls, model: Model) -> "SpectralSOM":
        som = cls(model.shape, **asdict(model.options))
        som._trained = model
        return som

    @property
    def _model(self) -> Model:
        if self._trained is None:
            raise ValueError("This SOM is not trained yet. Call fit(cube) first, or load one with SpectralSOM.read.")
        return self._trained


class SpectralSegmentation(ClassMaps):
    """
    The classes of one scan, from `segment_spectra` or `SpectralSOM.predict`.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> segmentation = sf.segment_spectra(sf.data.simulate_scan(shape=(40, 40)).cube, shape=(2, 2))
    >>> segmentation
    <SpectralSegmentation: 40 x 40 pixels in 2 x 2 classes>
    """

    def __init__(self, som: SpectralSOM, classes: Classes) -> None:
        # The user may train `som` further, but these classes stay those of the model that made them.
        super().__init__(som._model, classes)
        self._som = som

    def __repr__(self) -> str:
        return "<SpectralSegmentation: {} x {} pixels in {} x {} classes>".format(
            *self._classes.grid.shape, *self._shape
        )

    @property
    def som(self) -> SpectralSOM:
        """The trained SOM, whose `~SpectralSOM.predict` gives other scans these classes."""
        return self._som

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """
        Save the segmentation and its SOM as one FITS file.

        Parameters
        ----------
        path : path-like
            The file to write.
        overwrite : `bool`, optional
            Whether to replace a file that exists.
        """
        (arrays, attributes), classes = self._model.stored(), self._classes
        arrays |= {"profiles": classes.means, "scatter": classes.scatter, "gains": classes.gains}
        attributes |= {"scan": asdict(classes.channels), "topographic_error": classes.topographic_error}
        content: dict[str, Any] = {"maps": {"labels": self.labels, "distance": self.distance}, "arrays": arrays}
        write_result(path, kind=_SEGMENTATION, version=_VERSION, **content, attributes=attributes, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "SpectralSegmentation":
        """
        Read a segmentation.

        Parameters
        ----------
        path : path-like
            A file from `write`.

        Returns
        -------
        `SpectralSegmentation`
        """
        stored = read_result(path, kind=_SEGMENTATION, version=_VERSION)
        labels, arrays, attributes = stored.maps["labels"], stored.arrays, stored.attributes
        means, scatter = (arrays[name].astype(np.float32) for name in ("profiles", "scatter"))
        figures = attributes["topographic_error"], labels.meta.get("FILLPIX")
        scan = SkyGrid.from_map(labels), Channels.from_json(attributes["scan"]), arrays["gains"].astype(float)
        classes = Classes(*scan, labels.data, stored.maps["distance"].data, means, scatter, *figures)
        return cls(SpectralSOM._of(Model.restore(stored)), classes)


def segment_spectra(
    cube: Any,
    *,
    shape: tuple[int, int] | Literal["auto"] = (4, 4),
    window: u.Quantity | Literal["all"] | None = None,
    **options: Any,
) -> SpectralSegmentation:
    """
    Sort the pixels of a scan into classes of similar spectra, with a self-organizing map.

    Each wavelength is normalised by its standard deviation, so all have the same weight.
    Masked and non-finite spectra get label 0.

    Parameters
    ----------
    cube : `~ndcube.NDCube`, `LineFit` or `list` of Maps
        A cube, which may be memory-mapped or Dask-backed; a fit, to segment by line depth, width and velocity; or Maps
        such as AIA channels, which are reprojected to the grid of the first.
    shape : `tuple` of `int` or "auto", optional
        Rows and columns of the lattice, whose product is the number of classes. "auto" takes the lowest Davies-Bouldin
        index of `sweep_lattices`.
    window : `~astropy.units.Quantity` or "all", optional
        The wavelengths to use. The default is that of `fit_line`, or all if there are 25 or fewer.
    **options
        Options of `SpectralSOM`, such as ``method="online"`` for the algorithm of Schilliro & Romano (2021).

    Returns
    -------
    `SpectralSegmentation`
        Its ``som`` gives the same classes to other scans.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> segmentation = sf.segment_spectra(sf.data.simulate_scan(shape=(40, 40)).cube, shape=(2, 2))
    >>> segmentation.profiles.data.shape
    (4, 17)
    >>> int(segmentation.labels.data[20, 20])  # The umbra: dark, with a shallow line
    2
    """
    som, scan = SpectralSOM(shape, window=window, **options), open_scan(cube)
    return som.fit(scan).predict(scan, brightness=1)


def _checked_brightness(brightness: Any, model: Model) -> np.ndarray:
    given = np.asarray(brightness)
    shapes = [(), (len(model.channels.names),)]
    if given.dtype.kind not in "iuf" or given.shape not in shapes or not np.all(np.isfinite(given) & (given > 0)):
        raise ValueError(f"brightness={brightness!r} is not possible. Give a number above 0, or None to measure it.")
    return given
