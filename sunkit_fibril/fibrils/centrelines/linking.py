"""Join chains that continue one another, through junctions and across short gaps, into whole fibrils."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.curves.joining import headings, join_ends, match_ends

_DIRECTION_PIXELS = 7
_LONGEST_GAP = 7.5
_SHARPEST_TURN = np.radians(42)
# A gap is bridged only where the image stays at least this dark, relative to the fainter of the two ends.
_GAP_CONTRAST = 0.6


def link_chains(chains: Curves, contrast: NDArray[np.float32]) -> Curves:
    """Return the fibrils' pixels. The straightest links are made first, and no link crosses another fibril."""
    # A lone pixel has no direction; a link jumps over it.
    chains = chains.select(chains.sizes > 1)
    tips, heading = chains.points[chains.tips], headings(chains, _DIRECTION_PIXELS)
    links = KDTree(chains.xy[chains.tips]).query_pairs(_LONGEST_GAP, output_type="ndarray")
    first, second = (links := links[np.lexsort(links.T[::-1])]).T
    turn = np.abs(np.angle(-heading[first] / heading[second]))
    gap = (tips[second] - tips[first]) * np.exp(-1j * np.angle(heading[first] - heading[second]))
    continues = (turn < _SHARPEST_TURN) & (gap.real > 1e-9) & (np.abs(gap.imag) < 1.1 + 0.15 * gap.real)
    links, cost = links[continues], np.round(turn + 0.3 * np.abs(gap.imag) + 0.03 * gap.real, 6)[continues]
    start, stop = tips[links].T
    sizes = np.maximum(abs((stop - start).real), abs((stop - start).imag)).astype(np.intp) - 1
    faintest = np.maximum(_GAP_CONTRAST * chains.at(contrast)[chains.tips[links]].min(axis=1), 0)
    taken = set(chains.points.tolist())

    def is_clear(link: int) -> bool:
        bridge = Curves.single(np.round(np.linspace(start[link], stop[link], sizes[link] + 2)[1:-1]))
        pixels = bridge.points.tolist()
        if not taken.isdisjoint(pixels) or (len(pixels) > 2 and bridge.at(contrast).mean() <= faintest[link]):
            return False
        taken.update(pixels)
        return True

    clear = match_ends(links, cost, is_clear)
    linked = join_ends(chains, links[clear], cost[clear], bridge_sizes=sizes[clear])
    return linked.with_points(np.round(linked.points))
