from .gst import gst_image as gst_image
from .gst import gst_label as gst_label
from .scenes import FibrilScene as FibrilScene
from .scenes import simulate_fibrils as simulate_fibrils
from .sequences import FibrilSequence as FibrilSequence
from .sequences import simulate_sequence as simulate_sequence
