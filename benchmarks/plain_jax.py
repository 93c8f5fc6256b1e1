"""The baseline: three solvers as a skilled JAX user would write them, mapped over the series."""

import jax
import jax.numpy as jnp
import optax
import optimistix
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve

MOST_STEPS = 100


def newton(loss, start, rows):
    """With Levenberg-Marquardt damping, and no coordinate moving by more than 2."""

    def improve(state):
        point, value, damping = state["point"], state["value"], state["damping"]
        gradient, hessian = jax.grad(loss)(point), jax.hessian(loss)(point)
        ridge = damping * (abs(hessian.diagonal()) + 1 / rows)
        direction = -cho_solve(cho_factor(hessian + jnp.diag(ridge)), gradient)
        candidate = point + direction / jnp.maximum(1, abs(direction).max() / 2)
        accepted = (candidate_value := loss(candidate)) <= value + 1e-13
        return {
            "point": jnp.where(accepted, candidate, point),
            "value": jnp.where(accepted, candidate_value, value),
            "damping": jnp.where(accepted, 0.1 * damping, jnp.maximum(10 * damping, 0.01)),
            "converged": (damping < 0.01) & (-rows * gradient @ direction < 1e-9),
            "steps": state["steps"] + 1,
        }

    first = {"point": start, "value": loss(start), "damping": 0.01, "converged": False, "steps": 0}
    return lax.while_loop(lambda s: ~s["converged"] & (s["steps"] < MOST_STEPS), improve, first)["point"]


def bfgs(loss, start, rows):
    solver = optimistix.BFGS(rtol=1e-7, atol=1e-7)
    return optimistix.minimise(lambda point, _: loss(point), solver, start, throw=False).value


def lbfgs(loss, start, rows):
    optimizer, evaluate = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def improve(state):
        value, gradient = evaluate(state["point"], state=state["memory"])
        change, memory = optimizer.update(
            gradient, state["memory"], state["point"], value=value, grad=gradient, value_fn=loss
        )
        return {
            "point": state["point"] + change,
            "memory": memory,
            "slope": jnp.linalg.norm(gradient),
            "steps": state["steps"] + 1,
        }

    first = {"point": start, "memory": optimizer.init(start), "slope": jnp.inf, "steps": 0}
    return lax.while_loop(lambda s: (s["slope"] > 1e-6) & (s["steps"] < MOST_STEPS), improve, first)["point"]


SOLVERS = {"newton": newton, "bfgs": bfgs, "lbfgs": lbfgs}


def fitter(workload, solver):
    """A function from arrays to each series' log-likelihood and standard errors."""

    def fit(*data):
        def loglik(point):
            return workload.plain_loglik(point, *data).sum()

        rows = len(data[0])
        point = solver(lambda point: -loglik(point) / rows, jnp.array(workload.plain_start, float), rows)
        return loglik(point), jnp.linalg.inv(-jax.hessian(loglik)(point)).diagonal() ** 0.5

    return jax.vmap(fit)
