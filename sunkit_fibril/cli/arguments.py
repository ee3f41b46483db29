"""The grammar of the command. It imports nothing heavy, so that ``--help`` is instant."""

import argparse
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

from sunkit_fibril import __version__


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Options left out stay out of its result, so the library's defaults apply."""
    parser = argparse.ArgumentParser(
        prog="sunkit-fibril", description="Trace chromospheric fibrils, fit line profiles and segment spectral cubes."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, summary, add_arguments in [
        ("demo", "trace, fit and segment simulated data, offline", _add_demo),
        ("trace", "trace the fibrils in images", _add_trace),
        ("trace-scan", "trace the fibrils in scans, with their velocities", _add_trace_scan),
        ("track", "follow the fibrils of a time series", _add_track),
        ("filaments", "find the filaments on the disk, with their spines and chirality", _add_filaments),
        ("fit", "fit the line profile at every pixel of scans", _add_fit),
        ("quicklook", "make a colour picture of each scan", _add_quick_look),
        ("segment", "sort the spectra of scans into one set of classes", _add_segment),
        ("train", "train a tracing model on your own images", _add_train),
    ]:
        description = f"{summary[0].upper()}{summary[1:]}."
        add_arguments(verbs.add_parser(name, help=summary, description=description, argument_default=argparse.SUPPRESS))
    return parser


def _add_demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="where to write (default: here)")


def _add_trace(parser: argparse.ArgumentParser) -> None:
    _add_files(parser, "FITS, JPEG 2000, TIFF, PNG or JPEG images")
    add = _add_reading(parser)
    _add_plane(add)
    add("--date", metavar="TIME", help="when a single image was taken; a whole disk then needs no scale")
    _add_time_pattern(add)
    add = parser.add_argument_group("tracing").add_argument
    _add_tracer(add)
    add("--contents", choices=["all", "no-image", "catalog"], help="how much of each tracing to store (default: all)")
    add("--summary", type=Path, metavar="FILE.csv", help="also write a table with a row for each image")
    add("--method", choices=["network", "fibrilnet", "threshold"], help="the tracer (default: network)")
    _add_sampling(add)
    add("--orientation-fit", choices=["parametric", "polynomial", "quadratic"], help="(default: parametric)")


def _add_filaments(parser: argparse.ArgumentParser) -> None:
    _add_files(parser, "FITS, JPEG 2000, TIFF, PNG or JPEG images")
    add = _add_reading(parser)
    add("--date", metavar="TIME", help="when a single image was taken; a whole disk then needs no scale")
    _add_time_pattern(add)
    add = parser.add_argument_group("finding").add_argument
    add("--threshold", type=float, metavar="P", help="the confidence that a filament must reach (default: 0.7)")
    add("--keep-spoiled", action="store_true", help="search full disks as they are, even if misplaced or clouded")
    add("--summary", type=Path, metavar="FILE.csv", help="also write a table with a row for each image")
    add("--hek", type=Path, metavar="FILE.csv", help="also write a table of all filaments, in the columns of HEK")


def _add_trace_scan(parser: argparse.ArgumentParser) -> None:
    _add_scans(parser)
    add = parser.add_argument_group("tracing").add_argument
    _add_line(add)
    _add_tracer(add)
    _add_sampling(add)


def _add_track(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="a folder of images or of results of 'trace', or files")
    add("-o", "--output", type=Path, metavar="FILE", help="the tracks to write (default: tracks.fits)")
    add("--plot", action="store_true", help="also write a quick-look PNG")
    add("--movie", type=Path, metavar="FILE", help="also write a movie, as NAME.gif or NAME.mp4")
    add("--overwrite", action="store_true", help="replace those files")
    add = _add_reading(parser)
    _add_plane(add)
    _add_time_pattern(add)
    add("--cadence", type=partial(_quantity, unit="s"), metavar="SECONDS", help="for frames that have no times")
    add = parser.add_argument_group("linking").add_argument
    add("--min-probability", type=float, metavar="P", help="the least probability of a link (default: 0.5)")
    add("--max-shift", type=partial(_quantity, unit="arcsec"), metavar="ARCSEC", help="of the pointing (default: 3)")
    add("--max-gap", type=partial(_quantity, unit="s"), metavar="SECONDS", help="in a track (default: 12.5 cadences)")
    add = parser.add_argument_group("tracing, if the frames are images").add_argument
    _add_tracer(add)
    add("--method", choices=["network", "fibrilnet", "threshold"], help="the tracer (default: network)")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    _add_scans(parser)
    add = parser.add_argument_group("fitting").add_argument
    _add_line(add)
    corners: dict[str, Any] = {"type": float, "nargs": 4, "metavar": ("X1", "Y1", "X2", "Y2")}
    add("--quiet-sun", help="opposite corners of a quiet region, in arcsec (default: the whole field)", **corners)
    add("--model", choices=["gaussian", "voigt", "reversal", "cloud"], help="the profile to fit (default: gaussian)")
    add("--background", help="for clouds, corners of a region without any (default: the surroundings)", **corners)
    add("--polarity", choices=["auto", "absorption", "emission"], help="the kind of line (default: auto)")
    add("--no-clean", dest="clean", action="store_false", help="keep outlying samples and bad planes")
    add("--model-free", action="store_true", help="measure the profile without a fit, as scans of few points need")


def _add_quick_look(parser: argparse.ArgumentParser) -> None:
    _add_scans(parser)
    add = parser.add_argument_group("colours").add_argument
    add(
        "--wing-offset", type=_angstrom, metavar="ANGSTROM", help="where the wings are (default: half the line's width)"
    )
    add("--rest-wavelength", type=_angstrom, metavar="ANGSTROM", help="where the core is (default: from the scan)")


def _add_segment(parser: argparse.ArgumentParser) -> None:
    _add_scans(parser)
    add = parser.add_argument_group("segmenting").add_argument
    add("--som", type=Path, metavar="FILE", help="apply this SOM, or that of this earlier result, without training")
    _add_window(add)
    add("--shape", type=_shape, metavar="ROWSxCOLUMNS|auto", help="the lattice of classes (default: 4x4)")
    add("--method", choices=["batch", "online"], help="how to train; online is the paper's (default: batch)")
    add("--epochs", type=int, metavar="N", help="passes through the training spectra")
    add("--training-size", type=_number_or_name, metavar="N|all", help="how many spectra to train on")
    _add_seed(add)


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="holds image/ and, if you have labels, label/")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the model to write, as NAME.safetensors")
    add("--overwrite", action="store_true", help="replace that file, and a checkpoint left by another run")
    _add_scale(add)
    add("--start", metavar="shipped|FILE", help="fine-tune this model (default: train from scratch)")
    add("--architecture", choices=["default", "fibrilnet", "paper"], help="the network (default: for whole fibrils)")
    add("--width", type=int, metavar="N", help="channels of the network's first level")
    add("--steps", type=int, metavar="N", help="optimiser steps; an interrupted run resumes from its checkpoint")
    add("--learning-rate", type=float, metavar="RATE", help="the highest learning rate (default: the recipe's)")
    add("--bfloat16", action="store_true", help="compute in 16 bits: fast on processors built for it, slow on others")
    _add_polarity(add)
    add("--validation", type=float, metavar="SHARE", help="the share of images held out (default: 0.1)")
    _add_device(add)
    _add_seed(add)


def _add_time_pattern(add: Any) -> None:
    add("--time-pattern", metavar="PATTERN", help="where the time stands in the file names, as in %%Y%%m%%d_%%H%%M%%S")


def _add_files(parser: argparse.ArgumentParser, kind: str) -> None:
    parser.epilog = (
        "Run the same command again to pick up an interrupted run. A result whose input, options, model or method "
        "has changed is computed again, and the earlier file is renamed to end in .old1."
    )
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help=f"{kind}, or folders to search for them")
    add(
        "-o", "--output", type=Path, metavar="FOLDER", help="where to write, or NAME.fits for one input (default: here)"
    )
    add("--plot", action="store_true", help="also write a quick-look PNG of each result")
    add("--overwrite", action="store_true", help="compute every result again, and replace any file of its name")
    cluster = parser.add_mutually_exclusive_group().add_argument
    cluster("--workers", type=_whole_number, metavar="N", help="files at a time (default: by cores, memory and files)")
    cluster("--scheduler", metavar="ADDRESS", help="work on this Dask cluster, which must see the same files")


def _add_reading(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("reading").add_argument
    _add_scale(add)
    add("--hdu", type=_number_or_name, metavar="NUMBER|NAME", help="the FITS extension (default: the first that suits)")
    return add


def _add_plane(add: Any) -> None:
    add("--plane", type=_numbers_from_zero, metavar="N[,N]", help="which image of a cube or a stack, counted from 0")


def _add_scans(parser: argparse.ArgumentParser) -> None:
    _add_files(parser, "FITS or La Palma cubes, FISS _c files")
    add = _add_reading(parser)
    add("--wavelengths", type=_wavelengths, metavar="FILE|W1,W2,...", help="if the file does not give them")
    add("--wavelength-card", metavar="CARD", help="take each folder as a scan, with its wavelengths from this card")
    add("--wavelength-unit", metavar="UNIT", help="of that card or of --wavelengths, such as nm or mA")
    add("--line-center", type=_angstrom, metavar="ANGSTROM", help="the zero of those wavelengths, if they are offsets")
    add("--spectral-axis", type=int, metavar="N", help="which NumPy axis is the wavelength")
    add("--medium", choices=["air", "vacuum"], help="what --wavelengths are measured in")
    add("--scan", type=int, metavar="N", help="which scan, counted from 0, of a file that holds several")
    add("--stokes", type=int, metavar="N", help="which Stokes parameter, counted from 0")
    add("--no-infer-fill", dest="infer_fill", action="store_false", help="do not take zeros or padding for fill")


def _add_window(add: Any) -> None:
    add("--window", type=_window, metavar="HALF|LOW,HIGH|all", help="the wavelengths to use (default: round the line)")


def _add_line(add: Any) -> None:
    _add_window(add)
    add("--rest-wavelength", type=_angstrom, metavar="ANGSTROM", help="the zero of velocity (default: from the scans)")
    add("--normalise-planes", action="store_true", help="scale each plane so that the quiet Sun has H-alpha's profile")


def _add_tracer(add: Any) -> None:
    _add_polarity(add)
    add("--off-limb", action="store_true", help="also trace beyond the limb")
    arcsec = partial(_quantity, unit="arcsec")
    add("--min-width", type=arcsec, metavar="ARCSEC", help="the narrowest fibril to find (default: from the images)")
    add("--no-clean", dest="clean", action="store_false", help="leave padding, hot pixels and stripes as they are")
    add("--keep-spoiled", action="store_true", help="trace full disks as they are, even if misplaced or clouded")
    add("--model", type=Path, metavar="FILE", help="weights from 'train' (default: the shipped ones)")
    _add_device(add)


def _add_sampling(add: Any) -> None:
    add("--samples", type=int, metavar="N", help="Monte Carlo samples (default: 50)")
    add("--threshold", type=float, metavar="P", help="the confidence that a fibril must reach (default: 0.5)")
    _add_seed(add)


def _add_scale(add: Any) -> None:
    add("--scale", type=_scale, metavar="ARCSEC", help="arcsec a pixel, for pictures and for FITS files without a WCS")


def _add_polarity(add: Any) -> None:
    add("--polarity", choices=["dark", "bright"], help="the kind of fibril (default: dark)")


def _add_device(add: Any) -> None:
    add("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps (default: cuda if present, else cpu)")


def _add_seed(add: Any) -> None:
    add("--seed", dest="rng", type=_whole_number, metavar="N", help="the random seed (default: 0)")


def _quantity(text: str, unit: str) -> Any:
    """Read numbers between commas, in ``unit`` unless another follows the last."""
    import astropy.units as u

    *numbers, last = text.split(",")
    try:
        final = u.Quantity(last)
        values = [*map(float, numbers), final.value] if numbers else final.value
        return u.Quantity(values, unit if final.unit == u.one else final.unit).to(unit)
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers between commas, in {unit}") from None


def _scale(text: str) -> Any:
    import astropy.units as u

    if comma := re.fullmatch(r"\s*(\d+),(\d+)\s*[a-zA-Z/]*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} may have a decimal comma. Write {comma[1]}.{comma[2]} for one size, or give sizes along x and y "
            "with decimal points, as in 1.0,2.0"
        )
    return _quantity(text.removesuffix("/pix"), "arcsec") / u.pix


def _angstrom(text: str) -> Any:
    return _quantity(text, "Angstrom")


def _window(text: str) -> Any:
    return text if text == "all" else _angstrom(text)


def _wavelengths(text: str) -> Any:
    from sunkit_fibril.io.cubes.wavelength_lists import parse_wavelengths, read_wavelengths

    # Unlike Path.exists, this does not fail on a list that is too long to be a name.
    typed = not os.path.exists(text) and re.fullmatch(r"[\[( ]*[-+.\d][^/\\]*[,; ][^/\\]*", text)  # noqa: PTH110
    try:
        return parse_wavelengths(text) if typed else read_wavelengths(text)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}" if typed else str(error)) from None


def _shape(text: str) -> tuple[int, int] | str:
    if text == "auto":
        return text
    rows, _, columns = text.lower().replace(",", "x").partition("x")
    if not (rows.isdecimal() and columns.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is neither rows and columns, as in 4x4, nor auto")
    return int(rows), int(columns)


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, or is negative")
    return int(text)


def _numbers_from_zero(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(number) for number in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, or several with commas") from None


def _number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
