"""Compiled loops of the self-organizing map. Spectra are the columns of C-ordered float32 arrays."""

import numpy as np

from sunkit_fibril._utils.kernels import kernel

# Spectra are compared a tile at a time, so that the loops run across pixels and stay in the cache.
_TILE = 512
# Nodes and channels are taken four by four: 16 multiply-adds for 8 loads. With BLAS instead, a default call takes
# half as long again, and is no longer three times as fast as fastersom.
_GROUP = 4
_NEVER_WINS = 1e30
# In bytes.
_CACHE_LINE = 64
# Given a literal 1, Numba would compile `_scratch` a second time.
_ONE = np.intp(1)


def nearest_nodes(sample: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the winner of each spectrum."""
    ones = np.ones(len(sample), np.float32)
    return find_winners(sample, 0 * ones, ones, pack_nodes(weights))[0]


def sum_members(sample: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return a row for each of ``count`` groups, with the sum of its spectra and then their number."""
    return measure_members(sample, np.zeros((count, len(sample))), np.ones(len(sample)), groups)[1][0]


def pack_nodes(weights: np.ndarray) -> np.ndarray:
    """Return rows whose product with (x, 1) is |x - w|^2 - |x|^2, padded to whole groups of nodes and channels."""
    nodes, channels = weights.shape
    packed = np.zeros((nodes + -nodes % _GROUP, (channels // _GROUP + 1) * _GROUP), np.float32)
    packed[:nodes, :channels] = -2 * weights
    packed[:nodes, channels] = np.vecdot(weights, weights)
    packed[nodes:, channels] = _NEVER_WINS
    return packed


def pack_spectra(values: np.ndarray) -> np.ndarray:
    """Return all the tiles that `_load_tile` would make of normalised spectra, to be used in many epochs."""
    channels, count = values.shape
    padded = np.zeros(((channels // _GROUP + 1) * _GROUP, count + -count % _TILE), np.float32)
    padded[:channels, :count], padded[channels, :count] = values, 1
    tiles = _scratch(padded.size // (_GROUP * _TILE))
    tiles.reshape(-1, len(padded), _TILE)[:] = padded.reshape(len(padded), -1, _TILE).swapaxes(0, 1)
    return tiles.reshape(-1, len(padded) // _GROUP, _GROUP * _TILE)


@kernel
def _scratch(rows: int) -> np.ndarray:
    """Return rows of zeros, each a group of tiles long, that start on a cache line. Others are slower to write."""
    memory = np.zeros(rows * _GROUP * _TILE + _CACHE_LINE, np.float32)
    start = (_CACHE_LINE - np.int64(memory.ctypes.data) % _CACHE_LINE) // memory.itemsize
    return memory[start : start + rows * _GROUP * _TILE].reshape(rows, _GROUP * _TILE)


@kernel
def _load_tile(values: np.ndarray, offset: np.ndarray, factor: np.ndarray, start: int, tile: np.ndarray) -> int:
    """Normalise spectra from ``start`` into ``tile``, over a channel of ones, and return how many there were."""
    channels, count = values.shape
    width = min(_TILE, count - start)
    for k in range(channels + 1):
        target = tile[k // _GROUP, k % _GROUP * _TILE :]
        if k < channels:
            source, zero, scale = values[k, start:], offset[k], factor[k]
            for p in range(width):
                target[p] = (source[p] - zero) * scale
        else:
            for p in range(width):
                target[p] = 1
        for p in range(width, _TILE):
            target[p] = 0
    return width


@kernel(fastmath={"contract"})
def _score_group(tile: np.ndarray, packed: np.ndarray, j: int, scores: np.ndarray) -> None:
    """Score a tile against the four nodes from ``j``: equation 2, less a term that all nodes share."""
    for p in range(_GROUP * _TILE):
        scores[p] = 0
    for group in range(len(tile)):
        x, k = tile[group], group * _GROUP
        a0, a1, a2, a3 = packed[j, k], packed[j, k + 1], packed[j, k + 2], packed[j, k + 3]
        b0, b1, b2, b3 = packed[j + 1, k], packed[j + 1, k + 1], packed[j + 1, k + 2], packed[j + 1, k + 3]
        c0, c1, c2, c3 = packed[j + 2, k], packed[j + 2, k + 1], packed[j + 2, k + 2], packed[j + 2, k + 3]
        d0, d1, d2, d3 = packed[j + 3, k], packed[j + 3, k + 1], packed[j + 3, k + 2], packed[j + 3, k + 3]
        for p in range(_TILE):
            q, r, s = p + _TILE, p + 2 * _TILE, p + 3 * _TILE
            x0, x1, x2, x3 = x[p], x[q], x[r], x[s]
            scores[p] = scores[p] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
            scores[q] = scores[q] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
            scores[r] = scores[r] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
            scores[s] = scores[s] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3


@kernel
def find_winners(values: np.ndarray, offset: np.ndarray, factor: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Return the node nearest to each ``(values - offset) * factor``, or -1 if that is not finite, and the next."""
    tile, scores, state = _scratch(packed.shape[1] // _GROUP), _scratch(_ONE)[0], _scratch(_ONE)[0]
    found = np.empty((2, values.shape[1]), np.int32)
    for start in range(0, values.shape[1], _TILE):
        width = _load_tile(values, offset, factor, start, tile)
        # The state is the two lowest scores, and then their nodes, whose numbers are exact in float32.
        for p in range(_GROUP * _TILE):
            state[p] = _NEVER_WINS if p < 2 * _TILE else 0
        for j in range(0, len(packed), _GROUP):
            _score_group(tile, packed, j, scores)
            for p in range(_TILE):
                q, r, s = p + _TILE, p + 2 * _TILE, p + 3 * _TILE
                best, runner_up, first, second = state[p], state[q], state[r], state[s]
                for i in range(_GROUP):
                    new, node = scores[p + i * _TILE], np.float32(j + i)
                    second = first if new < best else node if new < runner_up else second
                    first, best, runner_up = (
                        node if new < best else first,
                        min(best, new),
                        min(runner_up, max(new, best)),
                    )
                state[p], state[q], state[r], state[s] = best, runner_up, first, second
        firsts, seconds = found[0, start:], found[1, start:]
        for p in range(width):
            firsts[p], seconds[p] = state[p + 2 * _TILE] if abs(scores[p]) < np.inf else -1, state[p + 3 * _TILE]
    return found


@kernel(fastmath=True)
def _add_group(tile: np.ndarray, shares: np.ndarray, scale: np.ndarray, j: int, totals: np.ndarray) -> None:
    """Add a tile to the totals of the four nodes from ``j``, each spectrum times its share and its ``scale``."""
    for group in range(len(tile)):
        x, k = tile[group], group * _GROUP
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = np.float32(0)
        for p in range(_TILE):
            q, r, s = p + _TILE, p + 2 * _TILE, p + 3 * _TILE
            x0, x1, x2, x3 = x[p] * scale[p], x[q] * scale[p], x[r] * scale[p], x[s] * scale[p]
            a, b, c, d = shares[p], shares[q], shares[r], shares[s]
            a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
            b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            c0, c1, c2, c3 = c0 + c * x0, c1 + c * x1, c2 + c * x2, c3 + c * x3
            d0, d1, d2, d3 = d0 + d * x0, d1 + d * x1, d2 + d * x2, d3 + d * x3
        sums = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
        for i in range(_GROUP * _GROUP):
            totals[j + i // _GROUP, k + i % _GROUP] += sums[i]


@kernel
def share_spectra(tiles: np.ndarray, packed: np.ndarray, margin: np.float32, totals: np.ndarray) -> None:
    """
    Add up each node's spectra and, in the next column, their count. ``totals`` is shaped like ``packed``.

    A spectrum is shared among the nodes whose squared distance is within ``margin`` of the winner's.
    """
    # Rows of one array would seem to the compiler to overlap, and the loops would not be vectorised.
    scores, lowest, whole = _scratch(len(packed) // _GROUP), _scratch(_ONE)[0], _scratch(_ONE)[0]
    zero = np.float32(0)
    for index in range(len(tiles)):
        tile = tiles[index]
        for p in range(_TILE):
            lowest[p] = _NEVER_WINS
            whole[p] = 0
        for group in range(len(scores)):
            score = scores[group]
            _score_group(tile, packed, group * _GROUP, score)
            for p in range(_TILE):
                pair = min(score[p], score[p + _TILE])
                lowest[p] = min(lowest[p], pair, score[p + 2 * _TILE], score[p + 3 * _TILE])
        for group in range(len(scores)):
            score = scores[group]
            for p in range(_TILE):
                q, r, s, best = p + _TILE, p + 2 * _TILE, p + 3 * _TILE, lowest[p]
                a, b = max(zero, margin - (score[p] - best)), max(zero, margin - (score[q] - best))
                c, d = max(zero, margin - (score[r] - best)), max(zero, margin - (score[s] - best))
                score[p], score[q], score[r], score[s] = a, b, c, d
                whole[p] += (a + b) + (c + d)
        for p in range(_TILE):
            whole[p] = np.float32(1) / whole[p]
        for group in range(len(scores)):
            _add_group(tile, scores[group], whole, group * _GROUP, totals)


@kernel(fastmath={"reassoc", "contract"})
def measure_members(
    values: np.ndarray, centres: np.ndarray, factor: np.ndarray, winners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """
    Return each spectrum's normalised distance to its winner, or NaN if that is -1, and the moments of each node.

    ``centres`` are the nodes in the unit of ``values``. The moments (2, node, channel) sum the offsets from them and
    their squares, and have the number of spectra as a last channel.
    """
    channels, count = values.shape
    distance, moments = np.empty(count, np.float32), np.zeros((2, len(centres), channels + 1))
    # The spectra are put in order of their winners, so that the loops below run across the pixels of one node.
    ends = np.zeros(len(centres) + 2, np.uint32)
    for p in range(count):
        ends[winners[p] + 2] += 1
    for node in range(len(centres)):
        moments[0, node, channels] = moments[1, node, channels] = ends[node + 2]
        ends[node + 2] += ends[node + 1]
    place = np.empty(count, np.uint32)
    for p in range(count):
        place[p] = ends[winners[p] + 1]
        ends[winners[p] + 1] += 1
    ordered, squares = np.empty(count, np.float32), np.zeros(count, np.float64)
    for k in range(channels):
        source, weight = values[k], factor[k] * factor[k]
        for p in range(count):
            ordered[place[p]] = source[p]
        for node in range(len(centres)):
            centre, total, total_square = centres[node, k], 0.0, 0.0
            for p in range(ends[node], ends[node + 1]):
                offset = ordered[p] - centre
                squares[p] += weight * offset * offset
                total += offset
                total_square += offset * offset
            moments[0, node, k], moments[1, node, k] = total, total_square
    for p in range(count):
        distance[p] = np.sqrt(squares[place[p]]) if winners[p] >= 0 else np.nan
    return distance, moments


@kernel
def present_spectra(
    spectra: np.ndarray, lateral: np.ndarray, sigma: np.ndarray, eta: np.ndarray, weights: np.ndarray
) -> None:
    """Adapt ``weights`` to each row of ``spectra`` in turn. ``lateral`` holds the squared lattice distances."""
    nodes, channels = weights.shape
    for t in range(len(spectra)):
        winner, lowest = 0, np.inf
        for j in range(nodes):
            squared = 0.0
            for k in range(channels):
                squared += (spectra[t, k] - weights[j, k]) ** 2  # Equation 2
            if squared < lowest:
                winner, lowest = j, squared
        for j in range(nodes):
            excitation = 1.0 if j == winner else np.exp(-lateral[winner, j] / (2 * sigma[t] ** 2))  # Equation 3
            for k in range(channels):
                weights[j, k] += eta[t] * excitation * (spectra[t, k] - weights[j, k])  # Equation 4
