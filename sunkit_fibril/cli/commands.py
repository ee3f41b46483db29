"""The ``sunkit-fibril`` command: arguments in, one library call, files out."""

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import sunkit_fibril as sf
from sunkit_fibril._utils.errors import SpoiledDiskError, describe, remedies
from sunkit_fibril.cli.arguments import build_parser

_INTERRUPTED = 130
#: The verbs that take many files, and the function that each calls with its options.
_BATCHES = {
    "trace": "trace_files",
    "trace-scan": "trace_scan_files",
    "filaments": "filament_files",
    "fit": "fit_files",
    "quicklook": "quick_look_files",
    "segment": "segment_files",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = vars(build_parser().parse_args(argv))
    verb = options.pop("verb")
    # Pictures go to files, whatever display or notebook the caller has.
    os.environ["MPLBACKEND"] = "agg"
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
            if verb in _BATCHES:
                return _run_batch(getattr(sf, _BATCHES[verb]), **options)
            if verb == "train":
                _train(**options)
            else:
                # The other verbs have a module each, which is imported late, since that takes seconds.
                for line in import_module(f"sunkit_fibril.cli.{verb}").run(**options):
                    print(line, flush=True)
            return 0
    except (ValueError, TypeError, OSError, MemoryError, FloatingPointError) as error:
        _complain(describe(error), remedies(error))
        return 1
    except KeyboardInterrupt:
        _complain("Interrupted. Run the same command again to go on.")
        return _INTERRUPTED


def _train(folder: Path, output: Path, scale: Any = None, **options: Any) -> None:
    sf.train(*sf.read_training_folder(folder, scale=scale), output=output, **options).history.pprint_all()
    print(f"Wrote {output}. Use it with: sunkit-fibril trace --model {output} IMAGE")


def _run_batch(run: Callable[..., Any], workers: int | str = "auto", **options: Any) -> int:
    for region in options.keys() & {"quiet_sun", "background"}:
        from astropy.coordinates import SkyCoord
        from sunpy.coordinates import Helioprojective

        options[region] = SkyCoord(options[region][0::2], options[region][1::2], unit="arcsec", frame=Helioprojective)
    if run is sf.quick_look_files:
        options.pop("plot", None)
    report = run(workers=workers, **options)
    if report.results:
        paths = list(report.results.values())
        print(f"{report}: {paths[0] if len(paths) == 1 else os.path.commonpath(paths)}", flush=True)
    if report.set_aside:
        print(
            f"{len(report.set_aside)} earlier result(s) were damaged or came from other input, options, model or "
            f"method, and were renamed, as in {next(iter(report.set_aside.values())).name}",
            flush=True,
        )
    for source, reasons in report.skipped.items():
        _complain(f"Skipped {source}: {reasons}.", SpoiledDiskError.options)
    _list_failures(report)
    return 1 if report.failures or not report.results else 0


def _list_failures(report: Any) -> None:
    """Give each cause once, with the inputs that share it."""
    by_cause = defaultdict(list)
    for source, cause in report.failures.items():
        by_cause[cause.replace(repr(str(source)), "").replace(str(source), "")].append(source)
    for first, *others in by_cause.values():
        cause = report.failures[first]
        if others and len(by_cause) == 1 and not (report.results or report.skipped):
            cause = f"All {len(others) + 1} inputs failed: {cause}"
        else:
            cause = cause if str(first) in cause else f"{first}: {cause}"
            cause += f" The same holds for {', '.join(map(str, others))}." if others else ""
        _complain(cause, report.remedies.get(first, ()))


def _complain(message: str, options: Sequence[str] = ()) -> None:
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in options)
    hint = f" (On the command line: {flags}.)" if flags else ""
    print(f"sunkit-fibril: {message}{hint}", file=sys.stderr)
