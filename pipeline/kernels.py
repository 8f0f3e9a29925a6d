"""How kernels are compiled, and the ones that copy from mapped files."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a function to run without the GIL.

    Kernels are serial, and the loader's threads call them side by side: Numba's own `parallel=True`
    aborts when two threads use it, and breaks forked children.
    """
    try:
        return cast(_Function, numba.njit(nogil=True, cache=True)(function))
    except RuntimeError:  # No folder for the cache is writable.
        return cast(_Function, numba.njit(nogil=True)(function))


def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.CPointer(types.uint8)(types.int64), generate


pointer = intrinsic(_pointer)


@kernel
def copy_ranges(addresses: Integers, sizes: Integers, out: Bytes) -> None:
    """Copy memory ranges into `out`, end to end. The caller vouches for the ranges."""
    start = 0
    for i in range(len(addresses)):
        source = numba.carray(pointer(addresses[i]), sizes[i])
        target = out[start : start + sizes[i]]
        for j in range(len(target)):
            target[j] = source[j]
        start += sizes[i]
