"""Tell a change of exposure or transparency, which scales the whole field alike, from a change on the Sun."""

from dataclasses import dataclass

import astropy.units as u
import numpy as np

from sunkit_fibril._world.maps import is_intensity
from sunkit_fibril.spectra.som.input import LINE_FIT, SPECTRA, Channels, Sample
from sunkit_fibril.spectra.som.kernels import sum_members

# What is fainter than this share of the 90th percentile is sky.
_SKY = 0.2
_PATCHES_A_SIDE = 16
_FEWEST_PATCHES = 12
# Fields whose sides differ by more than this are not compared patch by patch.
_SAME_SIZE = 0.1
# The least share of the patches that must have changed by one factor, and how closely they must agree in a cube.
STEADY_SHARE, _AGREEMENT = 0.2, 0.03
_FAINTER_SHARE = 1 / 3
# The half-width of the window in which ratios are averaged, over the range of those that agree best.
_WINDOW = 5


@dataclass(frozen=True, eq=False)
class Brightness:
    """How bright a scan is. Values are NaN in a channel that is not an intensity."""

    levels: np.ndarray
    """The typical value of each channel, without dark sky."""
    patches: np.ndarray | None = None
    """The mean of each (channel, patch of the field); NaN for sky. Files of the first release have none."""
    field: tuple[int, ...] = ()
    """The rows and columns of pixels that the patches cover."""

    @classmethod
    def of(cls, sample: Sample, channels: Channels) -> "Brightness":
        """Measure a scan by its sample."""
        levels, faintest = _light_levels(sample.ranked)
        if channels.kind != SPECTRA:
            physical = [channels.kind == LINE_FIT or not is_intensity(unit) for unit in channels.units]
            levels[physical] = faintest[physical] = np.nan
        rows, columns = (
            np.multiply(np.divmod(sample.pixels, sample.field[1]), _PATCHES_A_SIDE) // np.c_[[*sample.field]]
        )
        patches = (rows * _PATCHES_A_SIDE + columns).astype(np.int32)
        totals = sum_members(sample.values, patches, _PATCHES_A_SIDE**2).T
        with np.errstate(all="ignore"):
            means = (totals[:-1] / totals[-1]).astype(np.float32)
        return cls(levels, np.where(means >= faintest[:, None], means, np.float32("nan")), sample.field)

    def gains(self, later: "Brightness", trained: Channels, channels: Channels) -> tuple[np.ndarray, bool]:
        """
        Return how much brighter ``later`` is, with one factor for a whole cube, and whether it shows the same field.

        The factors are those of the part of the field that has stayed alike or, for another field, of the levels.
        """
        gains, is_cube = later.levels / self.levels, trained.kind == SPECTRA
        if (valid := np.isfinite(gains)).any() and is_cube:
            gains[:] = np.median(gains[valid])
        else:
            gains = np.where(valid, gains, unit_factors(trained, channels, ~valid))
        if self.patches is None or later.patches is None or not np.allclose(later.field, self.field, rtol=_SAME_SIZE):
            return gains, False
        ratios = np.log(later.patches.astype(float) / self.patches)
        unchanged = np.log([unchanged_gain(*units) for units in zip(trained.units, channels.units, strict=True)])
        if is_cube:
            if np.isfinite(ratios).any(axis=0).sum() < _FEWEST_PATCHES:
                return gains, False
            common, width = _modal_ratio(ratios, unchanged[0])
            return (np.full_like(gains, np.exp(common)), True) if width < _AGREEMENT else (gains, False)
        for index in np.flatnonzero(np.isfinite(ratios).sum(axis=1) >= _FEWEST_PATCHES):
            gains[index] = np.exp(_modal_ratio(ratios[index], unchanged[index])[0])
        return gains, True


def unit_factors(trained: Channels, channels: Channels, needed: np.ndarray | bool = True) -> np.ndarray:
    """Return the factors that turn values in the units of ``trained`` into those of ``channels``."""
    factors = np.ones(len(trained.units))
    for index in np.flatnonzero(np.not_equal(trained.units, channels.units) & needed).tolist():
        before, after = u.Unit(trained.units[index]), u.Unit(channels.units[index])
        if channels.kind == SPECTRA and u.one in (before, after):
            continue  # A cube without a unit may be in any.
        if not before.is_equivalent(after):
            raise ValueError(
                f"{channels.name(index)} is in {str(after)!r}, but the SOM was trained on {str(before)!r}. "
                "Convert the data, or train a new SOM."
            )
        factors[index] = before.to(after)
    return factors


def unchanged_gain(before: str, after: str) -> float:
    """Return the ratio of intensities that their units alone give, or 1 if they do not convert."""
    return float(u.Unit(before).to(after)) if u.Unit(before).is_equivalent(after) else 1.0


def _modal_ratio(ratios: np.ndarray, unchanged: float) -> tuple[float, float]:
    """
    Return the mode of logarithmic ``ratios``, and the narrowest range that holds `STEADY_SHARE` of them.

    Where parts of the field disagree, a lesser mode wins if it lies at ``unchanged`` and holds that share too. Failing
    that, the lowest wins if it holds `_FAINTER_SHARE`, because the Sun brightens more readily than it dims.
    """
    ranked = np.sort(ratios[np.isfinite(ratios)])
    count = max(2, int(STEADY_SHARE * len(ranked)))
    widths = ranked[count:] - ranked[:-count]
    start = int(widths.argmin())
    width = float(widths[start])
    window = max(_WINDOW * width, 1e-4)
    common = _mean_shift(ranked, ranked[start + count // 2], window)
    if abs(common - unchanged) < window / 4:
        return common, width
    for guess, share in ((unchanged, STEADY_SHARE), (ranked[int(_FAINTER_SHARE / 2 * len(ranked))], _FAINTER_SHARE)):
        if abs(common - guess) > window and np.mean(np.abs(ranked - guess) < window) >= share:
            other = _mean_shift(ranked, guess, window)
            if abs(other - guess) < window / 4:
                return other, width
    return common, width


def _mean_shift(values: np.ndarray, centre: float, window: float) -> float:
    """Return the peak in the density of ``values`` that lies uphill from ``centre`` (Tukey's biweight)."""
    for _ in range(20):
        centre = np.average(values, weights=np.clip(1 - ((values - centre) / window) ** 2, 0, None) ** 2)
    return float(centre)


def _light_levels(ranked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each sorted channel's median and the faintest value that is not sky; NaN if it cannot be an intensity."""
    levels, faintest = np.full((2, len(ranked)), np.nan)
    for channel, values in enumerate(ranked):
        bright = values[int(0.9 * (len(values) - 1))]
        if bright > 0 and values[len(values) // 10] > -0.25 * bright:
            faintest[channel] = _SKY * bright
            lit = values[np.searchsorted(values, _SKY * bright) :]
            # The mean of the middle fifth moves smoothly, even when the values are whole counts.
            levels[channel] = lit[2 * len(lit) // 5 : 3 * len(lit) // 5 + 1].mean(dtype=float)
    return levels, faintest
