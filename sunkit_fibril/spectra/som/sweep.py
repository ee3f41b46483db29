"""Choose the number of classes: train lattices of several shapes, and score each (section 4 of the SOM paper)."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from astropy.table import QTable

from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.result import Result
from sunkit_fibril._utils.rng import draw_seed
from sunkit_fibril.io.results import read_result, write_result
from sunkit_fibril.spectra.som.input import open_scans
from sunkit_fibril.spectra.som.kernels import nearest_nodes
from sunkit_fibril.spectra.som.lattice import Shape, check_shape
from sunkit_fibril.spectra.som.model import Model
from sunkit_fibril.spectra.som.options import Options
from sunkit_fibril.spectra.som.training.training_set import TrainingSet
from sunkit_fibril.spectra.subsample import spread_indices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_SHAPES = ((2, 2), (2, 3), (2, 4), (3, 3), (2, 5), (3, 4), (3, 5), (4, 4), (4, 5), (5, 5), (5, 6), (6, 6))
# The silhouette compares every pair of spectra.
_SILHOUETTE_SPECTRA = 2000
_KIND, _VERSION = "LatticeSweep", 1


@dataclass(frozen=True, eq=False, repr=False)
class LatticeSweep(Result):
    """
    The clustering indices of several lattices, from `sweep_lattices`.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> sweep = sf.sweep_lattices(sf.data.simulate_scan(shape=(30, 30)).cube, shapes=[(2, 2), (3, 3)])
    >>> sweep.table.colnames
    ['rows', 'columns', 'classes', 'davies_bouldin', 'calinski_harabasz', 'silhouette']
    """

    table: QTable
    """
    A row for each lattice. Lower is better for ``davies_bouldin``, and higher for ``calinski_harabasz`` and
    ``silhouette``. They are NaN if all spectra fell into one class, or each into its own.
    """

    @property
    def best_shape(self) -> tuple[int, int]:
        """The lattice with the lowest Davies-Bouldin index, or the first of those that tie."""
        row = self.table[_lowest(self.table["davies_bouldin"])]
        return int(row["rows"]), int(row["columns"])

    def __repr__(self) -> str:
        return "<LatticeSweep of {} lattices, the best {} x {}>".format(len(self.table), *self.best_shape)

    def _key_numbers(self) -> dict[str, Any]:
        return {"Lattices": len(self.table), "Lowest Davies-Bouldin index": "{} x {}".format(*self.best_shape)}

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Plot each index against the number of classes and mark the best lattice, in ``figure`` or a new one."""
        from sunkit_fibril.visualization.segmentation import plot_sweep

        return plot_sweep(self, figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the table in a FITS file."""
        write_result(path, kind=_KIND, version=_VERSION, tables={"table": self.table}, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        return cls(**read_result(path, kind=_KIND, version=_VERSION).tables)


def sweep_lattices(cubes: Any, *, shapes: Iterable[tuple[int, int]] | None = None, **options: Any) -> LatticeSweep:
    """
    Train a self-organizing map of each shape, and score its classes with scikit-learn's clustering indices.

    The indices are those of the normalised training spectra; the silhouette takes 2000 of them.

    Parameters
    ----------
    cubes : `~ndcube.NDCube`, `LineFit`, `list` of Maps, or several of these
        Anything that `SpectralSOM.fit` takes.
    shapes : `list` of `tuple`, optional
        Rows and columns of each lattice. By default twelve, from 2 x 2 to 6 x 6.
    **options
        Options of `SpectralSOM`.

    Returns
    -------
    `LatticeSweep`

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> cube = sf.data.simulate_scan(shape=(30, 30)).cube  # It has four regions.
    >>> sf.sweep_lattices(cube, shapes=[(2, 2), (2, 3), (3, 3)]).best_shape
    (2, 2)
    """
    lattices = [check_shape(shape, "shapes[i]") for shape in (DEFAULT_SHAPES if shapes is None else shapes)]
    if not lattices:
        raise ValueError("shapes is empty. Give a list of lattices, such as [(2, 2), (3, 3), (4, 4)].")
    window = options.pop("window", None)
    checked = Options(rng=draw_seed(options.pop("rng", 0)), **options)
    training = TrainingSet.gather(open_scans(cubes, window), max(map(checked.sample_size, lattices)))
    names = ["davies_bouldin", "calinski_harabasz", "silhouette"]
    rows = [
        (*model.shape, len(model.weights), *scores) for model, scores in _score_each(training, lattices, checked, names)
    ]
    table = QTable(rows=rows, names=["rows", "columns", "classes", *names])
    for name in names:
        table[name].info.format = ".1f" if name == "calinski_harabasz" else ".3f"
    return LatticeSweep(table)


def train_best_lattice(training: TrainingSet, options: Options) -> Model:
    """Return the one of the default lattices that has the lowest Davies-Bouldin index."""
    scored = _score_each(training, list(DEFAULT_SHAPES), options, ["davies_bouldin"])
    return scored[_lowest([scores[0] for _, scores in scored])][0]


def _score_each(
    training: TrainingSet, shapes: list[Shape], options: Options, names: list[str]
) -> list[tuple[Model, list[float]]]:
    from sklearn import metrics

    def score(name: str, winners: np.ndarray) -> float:
        some = spread_indices(len(winners), min(len(winners), _SILHOUETTE_SPECTRA)) if name == "silhouette" else ...
        divided = 1 < len(np.unique(winners[some])) < len(winners[some])
        return float(getattr(metrics, f"{name}_score")(spectra[some], winners[some])) if divided else np.nan

    spectra, scored = training.sample.T.astype(float), []
    with progress_bar(len(shapes), "Trying lattices", unit="lattice") as bar:
        for shape in shapes:
            model = training.train(shape, options)
            winners = nearest_nodes(training.sample, model.weights)
            scored.append((model, [score(name, winners) for name in names]))
            bar.update()
    return scored


def _lowest(scores: Any) -> int:
    return int(np.nan_to_num(np.asarray(scores), nan=np.inf).round(6).argmin())
