"""Line fitting, model-free line measures and the self-organizing map."""
