"""The networks that mark centre lines pixel by pixel: the FibrilNet paper's, and a small one with the same aim."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sunkit_fibril.fibrils.network.oriented import channels_first


def _convolutions(*widths: int, normalise_last: bool = False, widening: bool = False) -> nn.Sequential:
    """Return 3 x 3 convolutions through ``widths``, each with batch normalisation before or after its ReLU."""
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(pairwise(widths), 1):
        dilation, following = depth if widening else 1, [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation))
        layers += reversed(following) if normalise_last else following
    return nn.Sequential(*layers)


class PixelNetwork(nn.Module):
    """
    A network whose dropout stays on at prediction, and draws from the generator that it is given.

    Its inputs are `~sunkit_fibril.fibrils.normalise.box_contrast` and the valid pixels, both with shape
    (image, row, column). Rows and columns are multiples of ``stride``.
    """

    #: The name under which it is chosen and stored.
    architecture: str
    default_width: int
    #: The factor between its coarsest level and the image.
    stride: int
    #: No pixel further than this affects an output; a multiple of ``stride``.
    reach: int

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, contrast: Tensor, valid: Tensor, generator: torch.Generator) -> Tensor:
        """Return one sample of the logits of each image."""
        raise NotImplementedError

    def moments(self, contrast: Tensor, valid: Tensor, window: tuple[slice, slice], samples: int, seed: int) -> Tensor:
        """Return the mean and mean square of the sampled probabilities in a ``window`` of one image."""
        generator = torch.Generator().manual_seed(seed)
        total = contrast.new_zeros((2, *contrast[0][window].shape))
        for _ in range(samples):
            probability = self(contrast, valid, generator)[0][window].sigmoid()
            total += torch.stack([probability, probability.square()])
        return total / samples


class SmallNetwork(PixelNetwork):
    """
    A small U-Net with dropout on the channels of its last layer alone.

    The trunk is deterministic, so it runs once however many samples are drawn. A sample drops the same
    channels at every pixel, so it is one set of weights, whatever the tiling.
    """

    architecture = "fibrilnet"
    default_width = 32
    stride = 8
    reach = 48
    _DROPOUT = 0.25
    _SAMPLES_AT_ONCE = 8

    def __init__(self, width: int) -> None:
        super().__init__(width)
        widths = (width, width * 3 // 2, width * 3 // 2, width * 2)
        self.encoders = nn.ModuleList(
            [
                _convolutions(3, width, width),
                _convolutions(widths[1], widths[1]),
                _convolutions(widths[2], widths[2]),
                # Faint fibrils stand out only by their length, so the coarsest level looks far.
                _convolutions(widths[3], widths[3], widths[3], widening=True),
            ]
        )
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(
            [
                _convolutions(width, width, width),
                _convolutions(widths[1], widths[1]),
                _convolutions(widths[2], widths[2]),
            ]
        )
        self.head = nn.Linear(width, 1)

    def _features(self, contrast: Tensor, valid: Tensor) -> Tensor:
        """Return the last layer, with axes (image, row, column, channel)."""
        planes = [contrast.asinh(), (2 * contrast - 1).tanh() * valid, valid]
        skips = [self.encoders[0](channels_first(torch.stack(planes, dim=-1)))]
        for level, down in enumerate(self.downs):
            skips.append(self.encoders[level + 1](down(skips[-1])))
        layer = skips.pop()
        for level in (2, 1, 0):
            layer = self.decoders[level](self.ups[level](layer).add_(skips.pop()))
        return layer.permute(0, 2, 3, 1)

    def forward(self, contrast: Tensor, valid: Tensor, generator: torch.Generator) -> Tensor:
        """Return one sample of the logits of each image."""
        weights = dropout(self.head.weight.expand(len(contrast), -1), self._DROPOUT, generator)
        features = self._features(contrast, valid)
        return (features.flatten(1, 2) @ weights[:, :, None]).view(contrast.shape) + self.head.bias

    def moments(self, contrast: Tensor, valid: Tensor, window: tuple[slice, slice], samples: int, seed: int) -> Tensor:
        """Return the mean and mean square of the sampled probabilities in a ``window`` of one image."""
        generator = torch.Generator().manual_seed(seed)
        # Stratified, so that each channel is dropped as often as the next and the mean converges sooner.
        ranks = torch.rand(samples, self.width, generator=generator).argsort(dim=0)
        kept = (ranks + torch.rand(self.width, generator=generator)) / samples >= self._DROPOUT
        weights = self.head.weight * kept.to(contrast.device) / (1 - self._DROPOUT)
        features = self._features(contrast, valid)[0][window].flatten(0, 1).T
        sums = features.new_zeros((2, features.shape[1]))
        for group in weights.split(self._SAMPLES_AT_ONCE):
            # The floor keeps the squares clear of denormal numbers, which are slow.
            probability = torch.addmm(self.head.bias, group, features).clamp_(min=-30).sigmoid_()
            sums[0] += probability.sum(dim=0)
            sums[1] += probability.square_().sum(dim=0)
        return sums.view(2, *contrast[0][window].shape) / samples


class PaperNetwork(PixelNetwork):
    """The network of Jiang et al. (2021), figure 3."""

    architecture = "paper"
    default_width = 64
    stride = 16
    reach = 112
    _DROPOUT = 0.5

    def __init__(self, width: int) -> None:
        super().__init__(width)
        widths = [width * factor for factor in (1, 2, 4, 8)]
        self.encoders = nn.ModuleList(
            _convolutions(inputs, outputs, outputs, normalise_last=True) for inputs, outputs in pairwise([1, *widths])
        )
        self.bottleneck = _convolutions(8 * width, 16 * width, 8 * width, normalise_last=True)
        self.decoders = nn.ModuleList(
            _convolutions(2 * inputs, inputs, outputs, normalise_last=True)
            for inputs, outputs in pairwise([*reversed(widths), width])
        )
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, contrast: Tensor, valid: Tensor, generator: torch.Generator) -> Tensor:
        """Return one sample of the logits of each image."""
        layer, skips = contrast.asinh()[:, None], []
        for encoder in self.encoders:
            skip = encoder(layer)
            layer, indices = functional.max_pool2d(skip, 2, return_indices=True)
            layer = dropout(layer, self._DROPOUT, generator)
            skips.append((skip, indices))
        layer = self.bottleneck(layer)
        for decoder in self.decoders:
            skip, indices = skips.pop()
            joined = torch.cat([functional.max_unpool2d(layer, indices, (2, 2)), skip], dim=1)
            layer = decoder(dropout(joined, self._DROPOUT, generator))
        return self.head(layer)[:, 0]


def dropout(values: Tensor, rate: float, generator: torch.Generator) -> Tensor:
    """Drop elements at random. The draws are made on the CPU, so that every device drops the same ones."""
    kept = torch.rand(values.shape, generator=generator) >= rate
    return values * kept.to(values.device) / (1 - rate)
