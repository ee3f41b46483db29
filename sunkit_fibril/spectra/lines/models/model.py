"""
What a model is: a function of plain scalars, and the kind of each of its parameters.

The engine sees scaled spectra, in which the wavelength ``x`` runs from -1 to 1 and the intensities span 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from sunkit_fibril._utils.kernels import kernel_part

#: Write a model's constants as ``f32(0.5)``. A plain 0.5 would turn the sums to double precision, at half the speed.
f32 = np.float32
#: What a model's function returns: the value, and its derivatives.
Output = tuple[f32, tuple[f32, ...]]
#: Not "nnan" or "ninf": failed steps are recognised by them.
FAST_MATH = {"contract", "arcp", "nsz"}
#: The decorator of a model's function, and of any function that it calls.
scalar_function = kernel_part(forceinline=True, fastmath=FAST_MATH)
_NUMERATOR = np.array([0.564189584, 5.91262621, 30.1801422, 93.1555805, 181.928533, 214.382389, 122.607932], f32)
_DENOMINATOR = np.array([10.4798571, 53.9929069, 170.354002, 348.703918, 457.334479, 352.730625, 122.607932], f32)


class Kind(NamedTuple):
    """How a parameter is varied, and how it is scaled back to the units of the data."""

    step: float = 0.0
    relative_step: float = 0.0
    """The largest step is `step` plus this times the size of the parameter `relative_to` places further on."""
    relative_to: int = 0
    low: float = -np.inf
    high: float = np.inf
    """A fit that leaves these limits is given up."""
    intensity_power: int = 0
    wavelength_power: int = 0


#: An intensity that is counted from zero, unlike a height.
LEVEL = Kind(step=1.0, relative_step=1.0, intensity_power=1)
SLOPE = Kind(step=2.0, intensity_power=1, wavelength_power=-1)
#: No step reaches zero, so a height keeps its sign.
HEIGHT = Kind(relative_step=0.9, intensity_power=1)
#: It must be followed by its width.
CENTRE = Kind(relative_step=1.0, relative_to=1, low=-4.0, high=4.0, wavelength_power=1)
WIDTH = Kind(relative_step=0.5, low=1e-4, high=6.0, wavelength_power=1)


class LineModel(NamedTuple):
    """``function(x, *parameters)`` returns the value, and a tuple of its derivatives by the parameters."""

    function: Callable[..., Any]
    kinds: tuple[Kind, ...]
    has_background: bool = False
    """Whether the function takes the intensity of a given background after ``x``."""
    first_guess: Callable[..., Any] | None = None
    """For the shape of a line, a function of the samples and their best Gaussians that returns a start and priors."""

    def profile(self, *arguments: Any) -> np.ndarray:
        """Return the value alone, for arrays."""
        return self.function(*arguments)[0]


@scalar_function
def faddeeva(v: f32, a: f32) -> tuple[f32, f32, f32]:
    """Return the Voigt function H(a, v), which is the real part of Faddeeva's, and its derivatives by v and by a."""
    # SciPy's wofz cannot be vectorised. This is a ratio of polynomials in z = a - iv (Hui, Armstrong & Wray 1978).
    v = np.minimum(np.maximum(v, f32(-60)), f32(60))
    # Division by the real quadratic that has z as a root takes half the work of Horner's rule (Knuth, section 4.6.4).
    twice, square = f32(2) * a, a * a + v * v
    top, top_rest, low, low_rest = _NUMERATOR[0], _NUMERATOR[1], f32(1), _DENOMINATOR[0]
    for k in range(2, len(_NUMERATOR)):
        top, top_rest = top_rest + twice * top, _NUMERATOR[k] - square * top
    for k in range(1, len(_DENOMINATOR)):
        low, low_rest = low_rest + twice * low, _DENOMINATOR[k] - square * low
    top_re, top_im, low_re, low_im = top_rest + a * top, -v * top, low_rest + a * low, -v * low
    norm = f32(1) / (low_re * low_re + low_im * low_im)
    real, imaginary = (top_re * low_re + top_im * low_im) * norm, (top_im * low_re - top_re * low_im) * norm
    return real, f32(2) * (a * imaginary - v * real), f32(2) * (a * real + v * imaginary - f32(1 / np.sqrt(np.pi)))


def decay(z: Any) -> Any:
    """Return exp(-z). Use this in a model, because a compiled call to `numpy.exp` cannot be vectorised."""
    return np.exp(-z)


@overload(decay, jit_options={"forceinline": True, "fastmath": FAST_MATH})
def _compiled_decay(z):  # type: ignore[no-untyped-def]
    def series(z):  # type: ignore[no-untyped-def]
        # e = exp(-z / 64) - 1 from its series, and then (1 + e)**64 by squaring.
        s = min(z, f32(20)) * f32(-1 / 64)
        e = s + s * s * (f32(1 / 2) + s * (f32(1 / 6) + s * (f32(1 / 24) + s * f32(1 / 120))))
        for _ in range(5):
            e = e * (e + f32(2))
        return (e + f32(1)) * (e + f32(1)) if z < f32(20) else f32(0)

    return series
