"""Hands SciPy's BLAS and LAPACK to the native fit, so that dualmode ships none of its own."""

import ctypes
import functools

from dualmode import _host

_THREAD_CONTROLS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)


@functools.cache
def connect_lapack() -> None:
    _host.connect_lapack(routine_addresses())


def routine_addresses() -> dict[str, int]:
    """The address of each routine that the fit calls, and of the library's thread controls if it has any."""
    from scipy.linalg import cython_blas, cython_lapack

    capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
    routines = "dpotrf", "dtrtri", "dtrsv", "dtrmm", "dsyrk", "dgemv"
    addresses = {name: _address_in(capsules[name]) for name in routines}
    library = ctypes.CDLL(cython_lapack.__file__)  # its symbols include those of what it links to
    for getter, setter in _THREAD_CONTROLS:
        if hasattr(library, getter):
            addresses["get_threads"] = ctypes.cast(library[getter], ctypes.c_void_p).value or 0
            addresses["set_threads"] = ctypes.cast(library[setter], ctypes.c_void_p).value or 0
    return addresses


def _address_in(capsule: object) -> int:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))
