"""The many names of an interpolation, as ROOT's integers."""

from dualmode.errors import InputError
from dualmode.histfactory.formats.hs3 import schema
from dualmode.histfactory.model.binned import Interpolation

SHIFTS = {0: Interpolation.LINEAR, 2: Interpolation.QUADRATIC, 4: Interpolation.SMOOTH_LINEAR}
SCALINGS = {1: Interpolation.EXPONENTIAL, 5: Interpolation.SMOOTH_EXPONENTIAL}
SMOOTH_LINEAR_FACTOR = 6

_NAMES = {"lin": 0, "log": 1, "parabolic": 2, "poly6": 4}
_FORMS = {
    ("add", "poly1", "poly1"): 0,
    ("mult", "exp", "exp"): 1,
    ("add", "poly2", "poly1"): 2,
    ("add", "poly6", "poly1"): 4,
    ("mult", "poly6", "exp"): 5,
    ("mult", "poly6", "poly1"): 6,
}


def code_of(given: schema.Interpolation, kind: str) -> int:
    """ROOT's integer for the interpolation of a modifier of this kind.

    On a normsys, the integer 4 stands for 5, as does no code at all, and the name poly6 for 6.
    """
    is_normsys = kind == "normsys"
    code: int | None
    if isinstance(given, dict):
        inside = given.get("in") or ""
        code = _FORMS.get((given.get("type") or "", inside, given.get("out") or inside))
    elif isinstance(given, str):
        code = SMOOTH_LINEAR_FACTOR if is_normsys and given == "poly6" else _NAMES.get(given)
    else:
        code = (5 if is_normsys else 4) if given in (None, 4) else given
    if code is None or code not in ((*SHIFTS, *SCALINGS, SMOOTH_LINEAR_FACTOR) if is_normsys else SHIFTS):
        known = "lin, log, parabolic, poly6" if is_normsys else "lin, parabolic, poly6"
        raise InputError(f"dualmode doesn't support the interpolation {given!r} on a {kind}; it has {known}")
    return code
