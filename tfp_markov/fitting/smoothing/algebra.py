"""Small algebra on information matrices, which may be badly scaled or nearly singular."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from threadpoolctl import ThreadpoolController

from ...errors import FitError
from ...parameters import Array

_libraries, _limiting = ThreadpoolController().select(user_api="blas").lib_controllers, threading.Lock()


@contextmanager
def small_algebra() -> Iterator[None]:
    """One BLAS thread, since more would only compete with TensorFlow's, and no warnings from trial points."""
    try:
        with ExitStack() as stack, np.errstate(all="ignore"):
            # The limit holds for the whole process. A second thread that set it would later restore the first one's.
            if _limiting.acquire(blocking=False):
                stack.callback(_limiting.release)
                for library in _libraries:
                    stack.callback(library.set_num_threads, library.num_threads)
                    library.set_num_threads(1)
            yield
    except np.linalg.LinAlgError as error:
        raise FitError("The data do not determine the parameters. Fix some of them, or try a simpler model.") from error


def cholesky(matrices: Array) -> Array:
    """Cholesky factors, with just enough added to the diagonal where rounding has cost definiteness."""
    for jitter in (0.0, 1e-10, 1e-7, 1e-4, 1e-2, 1.0):
        try:
            return np.linalg.cholesky(matrices * (1 + jitter * np.eye(matrices.shape[-1])) if jitter else matrices)
        except np.linalg.LinAlgError:
            continue
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values = np.maximum(np.abs(values), 1e-12 * np.abs(values).max(axis=-1, keepdims=True) + 1e-300)
    return np.linalg.cholesky(vectors * values[..., None, :] @ np.swapaxes(vectors, -1, -2))


def inverse_root(matrix: Array) -> Array:
    """The upper triangular R with R Rᵀ = matrix⁻¹."""
    if not len(matrix):
        return matrix
    factor, failed = dpotrf(matrix, lower=1)
    return dtrtri(cholesky(matrix) if failed else factor, lower=1)[0].T


def invert(matrix: Array) -> Array:
    """The inverse of an information matrix whose rows may differ greatly in scale, or nearly repeat."""
    root = np.sqrt(np.maximum(np.diag(matrix), 1e-150))
    values, vectors = np.linalg.eigh(matrix / root / root[:, None])
    return (vectors / np.maximum(values, 1e-13)) @ vectors.T / root / root[:, None]
