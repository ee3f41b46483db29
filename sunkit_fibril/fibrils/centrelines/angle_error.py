"""The error of a direction, as a product of powers of what is known at each point. Training fits the powers."""

import numpy as np

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats

#: The coefficients of `angle_error_terms` for a model that has none of its own, as those before version 3 do not.
DEFAULT_POWERS = (-0.55, 0.61, 0.57, 0.26, 0.55)


def angle_error_terms(curves: Curves, fit_error: Floats) -> Floats:
    """
    Return the terms of the logarithm of the error in degrees, with a row for each point of centred fibrils.

    They are 1, the fit's own error, the one that the network expects, the misfit of the profile and the crowding.
    The last three tell of neighbours that pull a whole fibril aside, which no fit can see.
    """
    expected, misfit = np.degrees(np.exp(curves["log_angle_error"])), curves["misfit"].clip(0.003, 1)
    logarithms = np.log([fit_error, expected, misfit, curves["crowding"]])
    return np.column_stack([np.ones(len(misfit)), *logarithms])
