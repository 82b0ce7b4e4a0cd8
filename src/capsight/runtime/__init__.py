"""Device, precision and inference backend, chosen once for a model.

Importing this package imports no inference library.
"""

from capsight.runtime.backend import Backend, Precision
from capsight.runtime.loading import load_backend

__all__ = ["Backend", "Precision", "load_backend"]
