"""How far a filament may lie from where the solar rotation takes it."""


def tolerance(turned: float) -> float:
    """Return that distance in arcsec, once the view has ``turned`` by so many degrees."""
    # Errors of pointing count at once. The filament's height and its own motion count more as the Sun turns.
    return 12 + 0.7 * turned
