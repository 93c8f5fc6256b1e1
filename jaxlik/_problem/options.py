"""The options of one call that decide its results."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from jaxlik._data.extras import Weighting
from jaxlik._errors import ModelError, check_count
from jaxlik._inference.uncertainty import ROBUST
from jaxlik._params.given import given_values
from jaxlik._params.space import Space
from jaxlik._solver.task import DEFAULT_ITERATIONS

_OPTAX_ITERATIONS = 20_000


class Options(NamedTuple):
    start: Any = None  # by name; once resolved, as `given_values` returns them
    fixed: Any = None
    starts: int | None = None
    seed: int = 0
    optimizer: Any = "newton"  # once checked, None stands for Newton's method
    max_iterations: int | None = None
    backend: str = "auto"
    cov: str | None = None
    weighting: Weighting = "weights"
    lags: int | None = None
    series: int = 1  # of the whole call, so that all of its chunks take the same back end

    def checked(self) -> "Options":
        """The options as the user gave them, or an error that names the wrong one."""
        if self.backend not in ("auto", "kernel", "xla", "host"):
            raise ModelError(f"backend={self.backend!r} must be 'auto', 'kernel', 'xla' or 'host'.")
        if self.cov not in (None, "observed", "opg", *ROBUST):
            raise ModelError(f"cov={self.cov!r} must be 'observed', 'opg', 'sandwich', 'hc3' or 'hac'.")
        if self.lags is not None and self.cov != "hac":
            raise ModelError("lags= belongs to cov='hac'.")
        check_count(self.seed, "seed", 0)
        for name, least in (("max_iterations", 0), ("starts", 1), ("lags", 0)):
            if (value := getattr(self, name)) is not None:
                check_count(value, name, least)
        if isinstance(self.optimizer, str) and self.optimizer == "newton":
            return self._replace(optimizer=None)
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):
            wanted = "'newton' or an optax optimiser, such as optax.lbfgs()"
            raise ModelError(f"optimizer={self.optimizer!r} must be {wanted}.")
        return self

    def resolved(self, space: Space, keys: NDArray | None) -> "Options":
        """The options with `start` and `fixed` as coordinates. Without `keys`, they cannot be given per series."""
        start, fixed = (given_values(space, getattr(self, name), name, keys) for name in ("start", "fixed"))
        return self._replace(start=start, fixed=fixed, series=self.series if keys is None else len(keys))

    def take(self, series: NDArray | slice) -> "Options":
        """The resolved options of some of the series."""
        start, fixed = (v if v is None or len(v) == 1 else v[series] for v in (self.start, self.fixed))
        return self._replace(start=start, fixed=fixed)

    @property
    def sampled(self) -> bool:
        return self.weighting == "sampling_weights"

    @property
    def budget(self) -> int:
        default = DEFAULT_ITERATIONS if self.optimizer is None else _OPTAX_ITERATIONS
        return default if self.max_iterations is None else self.max_iterations
