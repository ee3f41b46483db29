"""Trace chromospheric fibrils, fit line profiles and segment spectral cubes."""

__version__ = "0.1.0"
