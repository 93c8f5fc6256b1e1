"""The cause of a status and its remedy, in plain words."""

import jax.numpy as jnp
import numpy as np

from jaxlik._backends.engine import Engine
from jaxlik._data.missing import Missing
from jaxlik._solver.maxima import Maxima
from jaxlik._status import Status
from jaxlik._verdict.site import Detail

OUT_OF_RANGE = (
    "An index is out of range there: an array of m elements takes the indices 0 to m - 1, and one that comes from "
    "the data does not count from the end. If -1 stands for a missing category, make it NaN."
)
_MESSAGES = {
    Status.OK: "The fit reached a regular maximum.",
    Status.ON_BOUND: "The maximum lies on a bound of {names}. {held} If the bound is not meant, widen it.",
    Status.NOT_SMOOTH: """The maximum lies on a kink or a step in {names}, as abs, maximum and where can make, so
        the Hessian says nothing there. {held} Resample the data to judge the uncertainty.""",
    Status.SUPPORT_EDGE: """The maximum lies at an edge: one more step in {names} makes the log-likelihood -inf or
        NaN. {held} If the edge is a constraint of the model, declare it as a bound.""",
    Status.NOT_IDENTIFIED: """The data do not determine {names}: a whole line or curve of values gives the same
        maximum. Fix or remove one parameter, or look for collinear columns and centre those far from 0. The other
        estimates stand, and k counts only what is identified.""",
    Status.NO_FINITE_MAXIMUM: """There is no finite estimate of {names}: the log-likelihood keeps rising towards a
        limit at infinity, as under separation or when a simpler limiting model fits best. loglik is that limit,
        and the other estimates stand. Fit the limiting model, remove the term, or add a bound or a penalty.""",
    Status.PRECISION: """Rounding noise in the log-likelihood hides the last digits of the maximum. Centre and
        rescale the data, and avoid subtracting nearly equal numbers.""",
    Status.MAX_ITERATIONS: """The search was still under way at iteration {iterations}, so these are not the
        estimates. Raise max_iterations, or give a better start.""",
    Status.NOT_A_MAXIMUM: """The search stopped at a point that could not be shown to be a maximum in {names}. Try
        other start values or starts=8, and look at the function there with model.loglik.""",
    Status.BAD_DERIVATIVE: """The log-likelihood is finite, but its derivatives in {names} are not. Look for a root,
        logarithm or power of 0 or infinity, also in the branch of a jnp.where that is not taken: guard its argument
        with an inner where.""",
    Status.UNBOUNDED: """The log-likelihood grows without limit along {names}, so there is no maximum. Usually the
        model fits some observations exactly, as with constant data, too few observations or a mixture component on
        one point: bound the scale away from 0, or try starts=8. Otherwise check the sign of the function.""",
    Status.BAD_START: "The log-likelihood is not finite at the start, nor at any other point tried. {rows} {remedy}",
    Status.MISSING_DATA: """Values are missing inside the series, and rows cannot be dropped because the terms may
        depend on their order. Fill the gaps; or say Model(independent=True) if the order does not matter, or
        Model(missing='keep') if the function handles NaN.""",
    Status.NO_DATA: "No usable rows remain, or too few for the function to give a term.",
}
_KINK = "The maximum lies on a kink in {names}, as is usual for this likelihood."
_DETAILED = {
    Detail.WRONG_SIGN: """The log-likelihood grows without limit along {names}, and fast. Is the sign wrong? jaxlik
        maximises, so the function must return the log-likelihood and not its negative.""",
    Detail.WRONG_DERIVATIVE: """The computed derivatives in {names} disagree with the function's own values, so the
        search was misled. Look for a wrong custom_jvp rule, a stop_gradient, or a limit patched with jnp.where.""",
    Detail.ROUNDED_CONSTANT: """The function closes over float32 numbers, which have already lost digits. Create
        them as float64, after importing jaxlik, or pass them as data.""",
    Detail.COLLINEAR: """The estimates of {names} are so strongly correlated that float64 cannot give their standard
        errors. Centre and rescale the covariates.""",
    Detail.SINGULAR: """The information about {names} vanishes at the maximum, so there are no standard errors.
        Simplify the model or reparametrise it. The other estimates stand.""",
}


def explain(engine: Engine, maxima: Maxima, missing: Missing, series: int, suspects: tuple[str, ...]) -> str:
    status, detail = Status(maxima.status[series]), Detail(maxima.detail[series])
    names = " and ".join(filter(None, [", ".join(suspects[:-1]), *suspects[-1:]])) or "the parameters"
    held = f"There is no standard error for {names}; the others are those with {names} held."
    rows, remedy = _offending_rows(engine, maxima, missing, series) if status == Status.BAD_START else ("", "")
    iterations = int(maxima.iterations[series])
    text = _DETAILED.get(detail, _MESSAGES[status])
    if maxima.rough[series] and status <= Status.NOT_SMOOTH:
        text = _KINK if status == Status.NOT_SMOOTH else text + " It is close to a kink."
        text += " Standard errors come from the scores, by the method in cov_method, and not from the Hessian there."
    if detail == Detail.START_REPAIRED:
        text += " The log-likelihood was not finite at the start, so another start was used."
    return " ".join(text.format(names=names, held=held, rows=rows, remedy=remedy, iterations=iterations).split())


def _offending_rows(engine: Engine, maxima: Maxima, missing: Missing, series: int) -> tuple[str, str]:
    point, arguments = maxima.point[series], engine.batch.arguments(series)
    terms = engine.rows(np.array([series]), point[None]).values
    remedy = "Check the data for infinite values and values outside the support, or give a better start."
    if _reads_out_of_range(engine, series, point):
        remedy = OUT_OF_RANGE
    if not engine.program().outputs[0].shape or not (bad := np.flatnonzero(~np.isfinite(terms))).size:
        return "", remedy
    bad += max(engine.batch.lengths[series] - len(terms), 0)  # terms lost to lags are the first
    bad = bad[bad < engine.batch.lengths[series]]
    pairs = zip(engine.batch.columns, arguments, strict=True)
    first = ", ".join(f"{c.name}={a[bad[0]]}" for c, a in pairs if c.along_rows and a.ndim == 1 and len(bad))
    listed = ", ".join(map(str, missing.original_rows(series, bad[:10]))) + ", ..." * (len(bad) > 10)
    rows = f"It fails in {len(bad)} rows, counted from 0: {listed}. The first has {first or 'no single values'}."
    return rows, remedy


def _reads_out_of_range(engine: Engine, series: int, point: np.ndarray) -> bool:
    """Whether the function is finite as plain JAX, which clamps indices, where ours refuses them."""
    program = engine.objective.for_length(engine.batch.signature, int(engine.batch.lengths[series]))
    if not any(step.name in ("gather", "dynamic_slice") for step in program.walk()):
        return False
    arguments = [jnp.asarray(a) if isinstance(a, np.ndarray) else a for a in engine.batch.arguments(series)]
    return bool(jnp.isfinite(engine.objective.call(jnp.asarray(point), *arguments)).all())
