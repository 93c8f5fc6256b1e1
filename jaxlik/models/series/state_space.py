"""Linear Gaussian state-space models whose matrices are a function of the parameters."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag
from numpy.typing import NDArray

from jaxlik.extend import Constraint, Declarations, ModelError, Params, Recursion, Space, State, positive
from jaxlik.models.series import kalman

_PARTS = {"design", "transition", "state_cov", "obs_cov", "offset", "drift"}


def _local_level(p: Params) -> Params:
    return {"design": 1.0, "transition": 1.0, "state_cov": p["var_level"], "obs_cov": p["var_obs"]}


def _local_trend(p: Params) -> Params:
    shocks = jnp.array([p["var_level"], p["var_slope"]])
    return {"design": [1, 0], "transition": [[1, 1], [0, 1]], "state_cov": shocks, "obs_cov": p["var_obs"]}


# Each variance starts at this share of that of the changes.
_FORMS: dict[str, tuple[Callable[[Params], Params], dict[str, float]]] = {
    "local_level": (_local_level, {"var_obs": 0.3, "var_level": 0.3}),
    "local_trend": (_local_trend, {"var_obs": 0.3, "var_level": 0.3, "var_slope": 0.01}),
}


@dataclasses.dataclass(frozen=True)
class StateSpace(Recursion):
    name: str  # of a ready-made one
    matrices: Callable[[Params], Params]
    starts: tuple[tuple[Any, Constraint], ...]
    diffuse: bool | tuple[bool, ...]
    own_start: Callable[..., Params] | None = None
    kind = "state_space"

    def saved(self) -> dict[str, object] | None:
        return {"name": self.name} if self.name else None

    @classmethod
    def loaded(cls, fields: Mapping[str, Any]) -> "StateSpace":
        return READY[fields["name"]]

    def __str__(self) -> str:
        return self.name or "state-space model"

    def params(self) -> Declarations:
        return dict(self.starts)

    def options(self) -> dict[str, Any]:
        return {"starts": 4, "rivals": dict.fromkeys(self.params()) if self.name else None}

    def start(self, y: Array, *x: Array) -> Params:
        if not self.name:
            return self.own_start(y) if self.own_start else {}
        changes = y[1:] - y[:-1]
        variance = self.average((changes - self.average(changes, changes)) ** 2, changes)
        return {name: share * variance for name, share in _FORMS[self.name][1].items()}

    def system(self, p: Params) -> kalman.System:
        parts = self.matrices(p)
        if not isinstance(parts, Mapping) or not {"design", "transition", "state_cov"} <= parts.keys() <= _PARTS:
            raise ModelError(
                "The system must be a dict of design, transition, state_cov and any of obs_cov, offset and drift."
            )
        design, transition, shocks = (jnp.asarray(parts[name], float) for name in ("design", "transition", "state_cov"))
        noise = jnp.asarray(parts.get("obs_cov", 0.0), float)
        design, transition = jnp.atleast_2d(design, transition)
        variables, states = design.shape
        shocks = shocks if shocks.ndim == 2 else jnp.diag(jnp.broadcast_to(shocks, (max(shocks.size, states),)))
        noise_fits = noise.shape in ((), (variables,), (variables, variables))
        if not transition.shape == shocks.shape == (states, states) or not noise_fits:
            rest = f"the transition {transition.shape}, the state_cov {shocks.shape} or the obs_cov {noise.shape}"
            raise ModelError(f"The design has shape {design.shape}, (variables, states), which does not fit {rest}.")
        offset = jnp.broadcast_to(jnp.asarray(parts.get("offset", 0.0), float), (variables,))
        drift = jnp.broadcast_to(jnp.asarray(parts.get("drift", 0.0), float), (states,))
        if noise.ndim < 2 or variables == 1:
            variances = jnp.broadcast_to(noise.ravel(), (variables,))
            return kalman.System(design, transition, shocks, variances, offset, drift)
        # Correlated noises become states, so that the variables can still be taken one at a time.
        design, transition = jnp.hstack([design, jnp.eye(variables)]), block_diag(transition, 0 * noise)
        shocks = block_diag(shocks, noise)
        return kalman.System(design, transition, shocks, 0 * offset, offset, jnp.append(drift, 0 * offset))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the design as the user wrote it."""
        space = Space(self.params())
        jax.eval_shape(lambda x: self.system(space.natural(x)), space.start)
        design = jax.eval_shape(lambda x: jnp.asarray(self.matrices(space.natural(x))["design"]), space.start)
        return (1, 1, *design.shape)[-2:]

    @property
    def lost(self) -> int:
        variables, states = self.shape
        return int(np.broadcast_to(self.diffuse, states).sum()) // variables

    @property
    def is_multivariate(self) -> bool:
        return True

    def dynamics(self, space: Space) -> NDArray:
        """Several variances shape the dynamics by their ratios."""
        plain = space.coordinates_of_reported
        return (space.boxed | space.one_sided & (space.one_sided.sum() > 1)) & np.isin(np.arange(space.size), plain)

    def initial(self, p: Params, y: Array) -> State:
        system, own = self.system(p), np.broadcast_to(self.diffuse, self.shape[1])
        if (y.shape[1:] or (1,)) != (variables := len(system.design),):
            raise ModelError(f"The design has {variables} variables, but each row of y has shape {y.shape[1:]}.")
        return kalman.stationary(system, np.pad(own, (0, len(system.transition) - len(own))))

    def step(self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None) -> kalman.Step:
        return (kalman.step if y.ndim else kalman.scalar_step)(self.system(p), state, y, self.gaps, noise)


READY = {
    name: StateSpace(name, matrices, tuple((variance, positive(1.0)) for variance in shares), True)
    for name, (matrices, shares) in _FORMS.items()
}
