"""Conjugacy-regularized latent dynamics in JAX.

`__init__.pyi` lists the public names. Each is imported on first use, so that a program that uses only the
losses and maps does not import Flax, diffrax, Orbax or matplotlib.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
