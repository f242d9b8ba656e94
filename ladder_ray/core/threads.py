"""How many threads a fit's linear algebra gets."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits

_WORTH_THREADS = 10**9


def blas_threads_for(work: int) -> AbstractContextManager[object]:
    """One thread, unless the `work` (rows x features x classes) is large.

    NumPy and SciPy each bring a BLAS, and a fit uses both in turn. The idle threads of one spin against the other's.
    """
    limits: AbstractContextManager[object] = threadpool_limits(1 if work < _WORTH_THREADS else None, "blas")
    return limits
