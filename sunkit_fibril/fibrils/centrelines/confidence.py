"""The probability that a followed fibril is real, as a logistic function of what the network saw along it."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.following import typical

#: The coefficients of a network that training has not yet calibrated.
UNCALIBRATED = (-0.5, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0)


def fibril_features(trails: Curves) -> NDArray[np.float64]:
    """Return the terms of the logistic function, a row a fibril."""
    presence = trails["presence"]
    mean, strength = special.logit(trails.mean(presence).clip(0.02, 0.98)), typical(trails, "log_contrast")
    # The square brings out the clearest stretches, which are evidence however faint the rest is.
    clearest = special.logit(np.sqrt(trails.mean(presence**4) / trails.mean(presence**2)).clip(0.02, 0.98))
    aspect = np.log(trails.lengths / np.exp(typical(trails, "log_width")).clip(4) / 8).clip(max=1.5)
    log_angle_error = typical(trails, "log_angle_error") + 3
    return np.column_stack(
        [np.ones_like(mean), mean, clearest, aspect, aspect * mean, strength.clip(-1.5, 1.5), log_angle_error]
    )


def confidence(trails: Curves, coefficients: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the probability that each fibril is real."""
    return special.expit(fibril_features(trails) @ coefficients)
