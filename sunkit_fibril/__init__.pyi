from . import data as data
from .fibrils.result import FibrilTracing as FibrilTracing
from .fibrils.trace import trace_fibrils as trace_fibrils
from .fibrils.training import train as train
from .io.cubes import make_cube as make_cube
from .io.images import make_map as make_map
from .io.images import read_map as read_map

__version__: str
