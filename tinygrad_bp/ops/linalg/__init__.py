"""Products and the functions of np.linalg. Importing a module here registers its NumPy functions."""

from . import convolution, einsum, multilinear, norms, singular, spectra, systems, triangular  # noqa: F401
