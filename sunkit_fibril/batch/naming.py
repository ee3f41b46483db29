"""Find the input files, and give each a result file of its own."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sunkit_fibril.batch.products import METHOD_VERSIONS
from sunkit_fibril.io.atomic import protect_inputs
from sunkit_fibril.io.cubes.folders import image_files
from sunkit_fibril.io.cubes.read import is_companion
from sunkit_fibril.io.layers import Plane
from sunkit_fibril.io.results import is_result
from sunkit_fibril.io.sequences import frame_names
from sunkit_fibril.io.suffixes import FITS_SUFFIXES, IMAGE_SUFFIXES, LA_PALMA_SUFFIXES

Inputs = str | os.PathLike | Iterable[str | os.PathLike]

_OWN_SUFFIXES = tuple(f".{product}.{extension}" for product in METHOD_VERSIONS for extension in ("fits", "png"))


@dataclass
class _Name:
    """The part of an input's path that names its result."""

    source: Path
    folders: int
    keep_suffix: bool = False
    tag: str = ""

    def relative(self) -> Path:
        name = self.source.name
        if not self.keep_suffix:
            suffixes = IMAGE_SUFFIXES + LA_PALMA_SUFFIXES
            suffix = next((suffix for suffix in suffixes if name.lower().endswith(suffix)), "")
            name = name[: len(name) - len(suffix)]
        parents = self.source.parent.parts[1:]
        return Path(*parents[max(len(parents) - self.folders, 0) :], name + self.tag)


def plan_results(
    inputs: Inputs, output: str | os.PathLike, product: str, suffixes: tuple[str, ...], *, stacked: bool = False
) -> dict[Path, Path]:
    """Return the absolute path of each input, with that of its result. If ``stacked``, folders are the inputs."""
    names = _find(inputs, suffixes, stacked)
    output = _absolute(output)
    if not os.access(folder := next(path for path in (output, *output.parents) if path.is_dir()), os.W_OK):
        raise PermissionError(f"The folder {folder} cannot be written to. Give another output.")
    if output.name.lower().endswith(IMAGE_SUFFIXES) and not output.is_dir():
        if len(names) > 1:
            raise ValueError(f"The output {output} is one file, but there are {len(names)} inputs. Give a folder.")
        if output.suffix.lower() not in FITS_SUFFIXES:
            raise ValueError(f"The output {output} would be a plain FITS file, unlike its name. End the name in .fits.")
        protect_inputs([output], [names[0].source])
        return {names[0].source: output}
    if output.exists() and not output.is_dir():
        raise NotADirectoryError(f"The output {output} is a file. Give a folder, or a name that ends in .fits.")
    _keep_apart(names)
    plan = {name.source: output / f"{name.relative()}.{product}.fits" for name in names}
    protect_inputs(plan.values(), plan)
    return plan


def plan_frames(plan: dict[Path, Path], product: str, hdu: int | str | None, plane: Plane) -> dict[Path, Path]:
    """Put the frames of each time series in the place of its file, with their numbers in the names of the results."""
    frames = {}
    for source, target in plan.items():
        names = [source]
        # Whatever is wrong with a file is reported when its turn comes.
        with suppress(OSError, ValueError):
            names = frame_names(source, hdu, plane)
        for number, name in enumerate(names):
            stem = target.stem.removesuffix(f".{product}")
            frames[name] = target if name == source else target.with_name(f"{stem}.{number:04}.{product}.fits")
    if len(frames) > len({str(target).casefold() for target in frames.values()}):
        raise ValueError("A frame of a series and another input would share a result, as in a.fits and a.0001.fits.")
    return frames


def picture_path(result: Path, product: str) -> Path:
    """Return the path of a result's quick-look picture, which is never that of an ordinary input."""
    return result.with_name(f"{result.stem.removesuffix(f'.{product}')}.{product}.png")


def _absolute(path: str | os.PathLike) -> Path:
    # Links are not followed: results take the names that the user sees.
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def _find(inputs: Inputs, suffixes: tuple[str, ...], stacked: bool) -> list[_Name]:
    names: dict[Path, _Name] = {}
    for given in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"inputs holds a {type(given).__name__}. Give the paths of files or folders.")
        path = _absolute(given)
        # Unlike Path.is_dir, this does not fail on a name that is too long.
        if not os.path.isdir(path):  # noqa: PTH112
            names.setdefault(path, _Name(path, 0))
            continue
        found = sorted(_search(path, FITS_SUFFIXES if stacked else suffixes))
        if stacked:
            found = sorted(folder for folder in {file.parent for file in found} if image_files(folder))
        if not found:
            kinds = ", ".join(suffix for suffix in suffixes if suffix.count(".") == 1)
            raise FileNotFoundError(f"The folder {path} holds no input ({kinds}). Name other files one by one.")
        for source in found:
            names.setdefault(source, _Name(source, max(len(source.parts) - len(path.parts) - 1, 0)))
    if not names:
        raise ValueError("inputs is empty. Give at least one file or folder.")
    # The pictures of version 0.1.0 are known only by their names.
    files = list(filter(os.path.isfile, names))
    own = {file for file in files if is_result(file) or (file.suffix == ".png" and file.name.endswith(_OWN_SUFFIXES))}
    observations = [name for source, name in names.items() if source not in own]
    if not observations:
        raise ValueError(f"Every input is a result of this program, as {next(iter(names))} is. Give the observations.")
    return observations


def _search(folder: Path, suffixes: tuple[str, ...]) -> Iterable[Path]:
    for path in folder.iterdir():
        name = path.name.lower()
        if name.startswith("."):
            continue
        if path.is_dir():
            # A link back to a parent would never end.
            if not folder.resolve().is_relative_to(path.resolve()):
                yield from _search(path, suffixes)
        elif name.endswith(suffixes) and not name.endswith(_OWN_SUFFIXES) and not is_companion(path):
            yield path


def _keep_apart(names: list[_Name]) -> None:
    """Lengthen clashing names, by their folders, suffixes or a checksum, until all differ in more than case."""
    while True:
        groups = defaultdict(list)
        for name in names:
            groups[str(name.relative()).casefold()].append(name)
        clashes = [group for group in groups.values() if len(group) > 1]
        if not clashes:
            return
        for group in clashes:
            one_folder = len({"/".join(name.source.parent.parts[1:]).casefold() for name in group}) == 1
            if one_folder and all(name.tag for name in group):
                raise ValueError(f"{group[0].source} and {group[1].source} differ only in their drive. Rename one.")
            exhausted = all(name.keep_suffix for name in group) and one_folder
            for name in group:
                if exhausted:
                    name.tag = f".{zlib.crc32(os.fsencode('/'.join(name.source.parts[1:]))):08x}"
                elif one_folder:
                    name.keep_suffix = True
                else:
                    name.folders += 1
