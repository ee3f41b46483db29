"""The default network, which describes the fibrils that run along one view of an image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sunkit_fibril.fibrils.centrelines.angle_error import DEFAULT_POWERS
from sunkit_fibril.fibrils.centrelines.confidence import TERMS
from sunkit_fibril.fibrils.network.continuity import ContinuityNetwork
from sunkit_fibril.fibrils.network.symmetry import symmetrise
from sunkit_fibril.fibrils.network.views import CELL_COLUMNS, CELL_ROWS, END, OUTPUTS, PRESENCE

# The usual value of each output, and roughly its spread, so that the head's weights are all of one size.
_USUAL = (-3.0, 0.0, 0.0, 1.6, 0.0, -2.0, -3.0)
_SPREAD = (2.0, 1.0, 0.2, 0.5, 0.5, 1.0, 0.5)
# The angles of the line filters, in degrees, and how many cells they reach across and along.
_LINE_ANGLES, _LINE_REACH = tuple(range(-21, 22, 6)), (8, 7)
# Cells under this logit hold no fibril in any sample, to speak of, and are not sampled.
_MIN_LOGIT = -2.8
_SAMPLES_AT_ONCE = 64


class OrientedNetwork(nn.Module):
    """
    A small residual U-Net on the cells of a view.

    The logit of a fibril is the sum of one linear reading of every stage. The weights of those readings have a
    Gaussian posterior, which is wide along any feature that training seldom excited, at whatever depth.
    """

    architecture = "default"
    default_width = 24
    #: The cells, in rows and in columns, that make one of the coarsest stage.
    stride = 4
    #: Times standard normal numbers, this gives the departure of a sample of the readings' weights from their mean.
    posterior: Tensor
    #: The coefficients of the logit of a fibril's confidence: a row for resolved fields, and one for full disks.
    calibration: Tensor
    #: The error that the two tips add to a fibril's length, in steps of half its width.
    tip_error: Tensor
    #: Those that turn `angle_error_terms` into the logarithm of the error of a direction.
    angle_error_powers: Tensor
    lines: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        fine, middle, coarse = widths = width, 2 * width, 8 * width // 3
        self.stem = nn.Conv2d(CELL_ROWS * CELL_COLUMNS, fine, 3, padding=1)
        self.register_buffer("lines", _line_filters(), persistent=False)
        self.line_stem = nn.Conv2d(len(_LINE_ANGLES), fine, 1, bias=False)
        self.downs = nn.ModuleList(nn.Conv2d(high, low, 2, stride=2) for high, low in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(low, high, 2, stride=2) for high, low in pairwise(widths))
        self.encoders = nn.ModuleList(nn.Conv2d(size, size, 3, padding=1) for size in (fine, middle))
        # Faint fibrils stand out only by their length, so the coarsest stage looks far along the rows.
        self.context = nn.ModuleList(
            nn.Conv2d(coarse, coarse, 3, padding=(1, reach), dilation=(1, reach)) for reach in (1, 2, 1)
        )
        self.decoders = nn.ModuleList(nn.Conv2d(size, size, 3, padding=1) for size in (fine, middle))
        self.head = nn.Linear(fine, OUTPUTS)
        self.readings = nn.ParameterList(torch.zeros(size) for size in (fine, middle, coarse, middle))
        features = 2 * fine + 2 * middle + coarse
        self.register_buffer("posterior", torch.zeros(features, features))
        self.register_buffer("calibration", torch.zeros(2, TERMS))
        self.register_buffer("tip_error", torch.ones(()))
        self.register_buffer("angle_error_powers", torch.tensor(DEFAULT_POWERS))
        for layer in (self.stem, *self.downs):
            nn.init.kaiming_normal_(layer.weight)
        symmetrise(self.named_parameters())
        # The mean of four copies has half their spread.
        for kernel in (weight for weight in self.parameters() if weight.ndim == 4):
            kernel.data *= 2
        # It learns by itself, once the trails are known.
        self.continuity = ContinuityNetwork().requires_grad_(False)

    def stages(self, cells: Tensor, first: int = 0, stop: int | None = None) -> list[Tensor]:
        """
        Return the features of the five stages for ``cells``. All have axes (view, row, column, channel).

        With rows ``first`` and ``stop``, multiples of `stride`, only those between are decoded and returned. The
        three rows next to each cut are then wrong.
        """
        # Along so short an axis, a product is several times faster than torch's mean.
        means = cells @ cells.new_full((cells.shape[-1], 1), 1 / cells.shape[-1])
        sums = functional.conv2d(channels_first(means), self.lines, padding=_LINE_REACH)
        fine = _residual(self.encoders[0], self.stem(channels_first(cells)).add_(self.line_stem(sums)).relu_())
        middle = _residual(self.encoders[1], self.downs[0](fine).relu_())
        coarse = self.downs[1](middle).relu_()
        for layer in self.context:
            coarse = _residual(layer, coarse)
        fine, middle, coarse = (
            stage[:, :, first // size : stop and stop // size] for stage, size in ((fine, 1), (middle, 2), (coarse, 4))
        )
        rising = _residual(self.decoders[1], self.ups[1](coarse).add_(middle).relu_())
        last = _residual(self.decoders[0], self.ups[0](rising).add_(fine).relu_())
        return [stage.permute(0, 2, 3, 1) for stage in (fine, middle, coarse, rising, last)]

    def logits(self, stages: list[Tensor]) -> Tensor:
        """Return the logit of a fibril in every cell, under the most probable weights."""
        readings = [*self.readings, _SPREAD[PRESENCE] * self.head.weight[PRESENCE]]
        fine, middle, coarse, rising, last = (stage @ weights for stage, weights in zip(stages, readings, strict=True))
        bias = _SPREAD[PRESENCE] * self.head.bias[PRESENCE] + _USUAL[PRESENCE]
        return fine + last + _doubled(middle + rising + _doubled(coarse + bias))

    def _outputs(self, last: Tensor, logits: Tensor) -> Tensor:
        outputs = self.head(last) * last.new_tensor(_SPREAD) + last.new_tensor(_USUAL)
        outputs[..., PRESENCE] = logits
        return outputs

    def forward(self, cells: Tensor) -> Tensor:
        """Return the outputs, with axes (view, row, column, output)."""
        stages = self.stages(cells)
        return self._outputs(stages[-1], self.logits(stages))

    def draw_weights(self, samples: int, seed: int) -> Tensor:
        """Return departures of the readings' weights, a column a sample, in opposite pairs that converge sooner."""
        normal = torch.randn(len(self.posterior), (samples + 1) // 2, generator=torch.Generator().manual_seed(seed))
        return self.posterior @ torch.cat([normal, -normal], dim=1)[:, :samples].to(self.posterior.device)

    def predict(
        self, cells: Tensor, window: tuple[slice, slice], departures: Tensor, prior: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the row and column of the cells in a ``window`` that may hold a fibril, and their outputs."""
        first = max(window[0].start - self.stride, 0)
        stages = self.stages(cells[None], first, window[0].stop + self.stride)
        window = slice(window[0].start - first, window[0].stop - first), window[1]
        logits = self.logits(stages)[0][window] + prior
        places = (logits > _MIN_LOGIT).nonzero()
        rows, columns = places.T
        features = read_stages(stages, 0, rows + window[0].start, columns + window[1].start)
        outputs = functional.pad(self._outputs(features[:, -self.width :], logits[rows, columns]), (0, 1))
        logits = outputs[:, PRESENCE, None]
        mean = square = torch.zeros_like(logits[:, 0])
        for group in departures.split(_SAMPLES_AT_ONCE, dim=1):
            sampled = torch.addmm(logits, features, group).sigmoid_()
            mean, square = mean + sampled.sum(dim=1), square + sampled.square_().sum(dim=1)
        mean, square = mean / departures.shape[1], square / departures.shape[1]
        outputs[:, PRESENCE], outputs[:, END] = mean, outputs[:, END].sigmoid()
        outputs[:, -1] = (square - mean * mean).clamp_(min=0)
        return places, outputs


def read_stages(stages: list[Tensor], views: Tensor | int, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the features of all stages at some cells, a row a cell."""
    parts = []
    for stage in stages:
        size = stages[0].shape[1] // stage.shape[1]
        places = (views * stage.shape[1] + rows // size) * stage.shape[2] + columns // size
        parts.append(stage.flatten(0, 2).index_select(0, places))
    return torch.cat(parts, dim=1)


def channels_first(images: Tensor) -> Tensor:
    """Move the last axis to second place. It is copied only on Apple GPUs, whose gradients go wrong otherwise."""
    moved = images.permute(0, 3, 1, 2)
    return moved.contiguous() if moved.is_mps else moved


def _line_filters() -> Tensor:
    """Return matched filters for long, thin, straight lines. A network this small is slow to learn them itself."""
    rows, columns = (torch.arange(-reach, reach + 1.0) for reach in _LINE_REACH)
    slopes = torch.tensor(_LINE_ANGLES).deg2rad().tan()[:, None, None, None]
    across = (CELL_ROWS * rows[:, None] - slopes * CELL_COLUMNS * columns) / 1.9
    filters = (1 - across**2) * torch.exp(-(across**2).clamp(max=60) / 2 - (columns / _LINE_REACH[1]) ** 4)
    return filters / filters[0].norm() / 2


def _residual(layer: nn.Module, features: Tensor) -> Tensor:
    return layer(features).add_(features).relu_()


def _doubled(values: Tensor) -> Tensor:
    return functional.interpolate(values[:, None], scale_factor=2.0)[:, 0]
