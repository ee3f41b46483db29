from . import data as data
from .fibrils.result import FibrilTracing as FibrilTracing
from .fibrils.trace import trace_fibrils as trace_fibrils
from .fibrils.training import train as train
from .io.cubes import make_cube as make_cube
from .io.images import make_map as make_map
from .io.images import read_map as read_map
from .spectra.fit import fit_line as fit_line
from .spectra.fit_result import LineFit as LineFit
from .spectra.gaussian import FitStatus as FitStatus
from .spectra.measure_result import LineMeasures as LineMeasures
from .spectra.measures import measure_line as measure_line

__version__: str
