"""The functions that the kernel implements itself, under the names of JAX's primitives."""

from collections.abc import Callable

from jaxlik._kernel.functions import elementary, special
from jaxlik._kernel.ir.graph import Node

LIBRARY: dict[str, Callable[..., Node]] = {
    "acos": elementary.acos,
    "acosh": elementary.acosh,
    "asin": elementary.asin,
    "asinh": elementary.asinh,
    "atan": elementary.atan,
    "atan2": elementary.atan2,
    "atanh": elementary.atanh,
    "bessel_i0e": special.bessel_i0e,
    "bessel_i1e": special.bessel_i1e,
    "cbrt": elementary.cbrt,
    "cos": elementary.cos,
    "cosh": elementary.cosh,
    "cospi": elementary.cospi,
    "digamma": special.digamma,
    "erf": special.erf,
    "erf_inv": special.erf_inv,
    "erfc": special.erfc,
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "lgamma": special.lgamma,
    "lgamma_of_fraction": special.lgamma_of_fraction,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "logistic": elementary.logistic,
    "polygamma": special.polygamma,
    "pow": elementary.power,
    "rem": elementary.remainder,
    "sin": elementary.sin,
    "sinh": elementary.sinh,
    "sinpi": elementary.sinpi,
    "tan": elementary.tan,
    "tanh": elementary.tanh,
    "zeta": special.zeta,
}

# Short enough to copy into a loop over rows. Everywhere else, a call compiles faster.
INLINED_IN_ROWS = frozenset(
    {
        "bessel_i0e",
        "bessel_i1e",
        "cos",
        "erfc",
        "exp",
        "expm1",
        "lgamma",
        "log",
        "log1p",
        "logistic",
        "pow",
        "sin",
        "tanh",
    }
)
MOST_INLINED = 24  # in one loop; a longer one has no registers left to lose by a call
