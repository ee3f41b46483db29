"""The science that fibrils are traced for: magnetic shear, spectra along fibrils, and their evolution."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
