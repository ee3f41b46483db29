"""Errors that an option can cure, and errors as a person reads them."""

from typing import Any


class OptionNeededError(ValueError):
    """The keyword ``options`` of `trace_files` and its kin, which are also the command's flags, can cure this."""

    options: tuple[str, ...] = ()

    def __init__(self, message: str, *options: str) -> None:
        super().__init__(message)
        self.options = options or self.options


class ScaleError(OptionNeededError):
    """Nothing says how large a pixel is."""

    options: tuple[str, ...] = ("scale",)


class WavelengthsError(OptionNeededError):
    """Nothing says what wavelength each plane of a cube has."""

    options = ("wavelengths",)


class PlaneError(OptionNeededError):
    """A file holds several images, and none or no valid one is chosen."""

    options = ("plane",)


class SpoiledDiskError(OptionNeededError):
    """A full disk is not where its header says, is not round, or is hidden. A batch skips such a frame."""

    options = ("keep_spoiled",)

    def __init__(self, message: str, cards: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        #: The header that the frame's result would have had.
        self.cards = cards or {}


class SeparatePlanesError(OptionNeededError):
    """The planes of a cube were scaled one by one, so they do not form spectra."""

    options = ("normalise_planes",)


class TimesError(OptionNeededError):
    """Nothing says when each frame of a series was taken."""

    options = ("time_pattern", "cadence")


class OutputExistsError(FileExistsError):
    """A file that may not be replaced has the output's name."""

    options = ("overwrite",)


def remedies(error: BaseException | None) -> tuple[str, ...]:
    """Return the options that can cure an error, or the error that caused it."""
    if isinstance(error, OptionNeededError | OutputExistsError):
        return error.options
    return () if error is None else remedies(error.__cause__)


def describe(error: BaseException) -> str:
    """Return an error's cause in one line, with its type unless it is one that bad input raises."""
    # Without a file name, all that str adds to an OSError's message is "[Errno 28]".
    plain = error.strerror if isinstance(error, OSError) and error.filename is None else None
    text = " ".join(str(plain or error).split())
    expected = isinstance(error, ValueError | TypeError | OSError) and text
    return text if expected else f"{type(error).__name__}: {text}".removesuffix(": ")
