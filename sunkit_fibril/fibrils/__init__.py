"""Fibril tracing: normalisation, network, centre lines, curves, catalog and training."""
