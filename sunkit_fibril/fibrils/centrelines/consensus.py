"""Sample whole tracings from the probabilities of their links: their consensus, and how its lengths scatter."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.joining import weakest_points

# More tracings than this would not change a quantile.
_MOST_TRACINGS = 200


def consensus(chains: Curves, samples: int, seed: int) -> Curves:
    """
    Return the fibrils whose links hold in most tracings.

    The property ``length_scatter`` is the change of a fibril's length, in pixels, that 68% of the tracings stay within.
    """
    # From each point to the next, and 0 from one chain to the next.
    link = np.maximum(chains["link_probability"], chains["link_probability"][chains.neighbours(1)])
    link[chains.starts[1:] - 1] = 0
    starts = np.append(0, np.flatnonzero(link < 0.5) + 1)
    fibrils = Curves(chains.points, starts, chains.fields)
    # The feet of a link that is not made are plain ends.
    inner = fibrils["link_probability"].copy()
    inner[fibrils.tips] = inner[fibrils.tips + np.tile([1, -1], len(fibrils))]

    doubtful = np.flatnonzero((link < 0.5) | weakest_points(chains, link))
    lengths = _sampled_lengths(chains.along, doubtful, link[doubtful], (starts[:-1] + starts[1:]) // 2, samples, seed)
    scatter = np.quantile(np.abs(lengths - fibrils.lengths), 0.68, axis=0)
    return fibrils.with_fields(link_probability=inner).with_properties(length_scatter=scatter)


def _sampled_lengths(
    along: NDArray[np.float64],
    links: NDArray[np.intp],
    probability: NDArray[np.float64],
    middles: NDArray[np.intp],
    samples: int,
    seed: int,
) -> NDArray[np.float64]:
    """Return the length of the fibril through each of the ``middles``, a row a tracing. A link follows its point."""
    count = min(samples, _MOST_TRACINGS)
    # Each link holds in its exact share of the tracings, which converges sooner than independent draws.
    draws = np.random.default_rng(seed).permuted(np.tile((np.arange(count)[:, None] + 0.5) / count, len(links)), axis=0)
    broken, following = draws > probability, links.searchsorted(middles)
    first = np.maximum.accumulate(np.where(broken, links + 1, 0), axis=1)
    last = np.minimum.accumulate(np.where(broken, links, len(along) - 1)[:, ::-1], axis=1)[:, ::-1]
    return along[last[:, following]] - along[np.pad(first, ((0, 0), (1, 0)))[:, following]]
