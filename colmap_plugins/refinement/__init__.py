"""Graph matching by reweighted random walks: the solvers, and the refiner that uses their walk."""

import lazy_loader

# The solvers in __init__.pyi load on first use: the refiner needs neither SciPy nor NetworkX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
