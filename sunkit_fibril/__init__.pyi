from . import data as data
from .batch.jobs import fit_files as fit_files
from .batch.jobs import segment_files as segment_files
from .batch.jobs import trace_files as trace_files
from .batch.report import BatchReport as BatchReport
from .fibrils.result import FibrilTracing as FibrilTracing
from .fibrils.trace import trace_fibrils as trace_fibrils
from .fibrils.training import train as train
from .io.cube_files import read_cube as read_cube
from .io.cubes import make_cube as make_cube
from .io.images import make_map as make_map
from .io.images import read_map as read_map
from .spectra.fit import fit_line as fit_line
from .spectra.fit_result import LineFit as LineFit
from .spectra.gaussian import FitStatus as FitStatus
from .spectra.measure_result import LineMeasures as LineMeasures
from .spectra.measures import measure_line as measure_line
from .spectra.segment import segment_spectra as segment_spectra
from .spectra.segmentation import SpectralSegmentation as SpectralSegmentation
from .spectra.som import SpectralSOM as SpectralSOM
from .spectra.sweep import LatticeSweep as LatticeSweep
from .spectra.sweep import sweep_lattices as sweep_lattices

__version__: str
from .fibrils.dataset import read_training_folder as read_training_folder
from .fibrils.training import TrainingReport as TrainingReport
