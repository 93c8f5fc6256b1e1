"""Pictures of results. They need matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on a new figure, and returns the axes. For a batch, curves are drawn for the first
eight series that converged and forecasts for the first four, and points are pooled over the first 200.
"""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.times import Times
from jaxlik._errors import InputError
from jaxlik._inference.delta import normal_quantile
from jaxlik._inference.refits import heights, refit, restart
from jaxlik._results.choice import Comparison
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.intervals import elements_named
from jaxlik._results.summary import tally
from jaxlik._series.results import SeriesResult
from jaxlik.models.description import FamilyDescription

__all__ = ["coefficients", "contour", "forecast", "histogram", "likelihood", "overview", "pointwise", "qq", "residuals"]

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES, _MOST_POOLED, _MOST_POINTS, _GRID = 8, 200, 5000, 31
_MOST_BARS, _TITLE_WIDTH = 400, 40
_HORIZONS_SHOWN, _LEAST_HISTORY = 6, 60  # how much of a series precedes its forecast
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": "--", "zorder": 1}


def _axes(ax: "Axes | None", x: str, y: str) -> "Axes":
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError:
            raise ImportError("jl.plot needs matplotlib: pip install 'jaxlik[plot]'") from None
        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=_literal(x), ylabel=_literal(y))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _literal(text: object) -> str:
    """The text so that it is not read as mathematics, whatever it holds."""
    return str(text).replace("$", r"\$")


def _label(key: object) -> str:
    return ", ".join(map(_label, key)) if isinstance(key, tuple) else _literal(key)


def _some(result: Fit | Fits, most: int) -> dict[str, Fit]:
    """The fits to draw by label, which is empty for a single fit."""
    if isinstance(result, Fit) and not np.isnan(result.view._value("limit")[0]):
        return {"": result}
    if not isinstance(result, Fits) or not result.converged.any():
        if not isinstance(result, Fit | Fits):
            raise InputError(f"This picture takes a Fit or Fits, not a {type(result).__name__}.")
        raise InputError(f"There is no maximum to draw in {result!r}.")
    return {_label(key): result[key] for key in result.keys[result.converged][:most].tolist()}


def _legend(ax: "Axes", handles: Sequence[Any], labels: Sequence[str]) -> "Axes":
    if any(labels):
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(labels) > 4 else {}
        ax.legend(handles, labels, frameon=False, **beside)
    return ax


def _built_in(fit: Fit, picture: str) -> Any:
    if not hasattr(fit, "family"):
        remedy = "For your own, see jl.plot.pointwise."
        raise InputError(f"{picture} needs the fit of a built-in distribution or regression. {remedy}")
    return fit


def _residuals(fit: Fit | Fits, kind: str | None, seed: int) -> tuple[list[Any], str, list[NDArray]]:
    """Some fits, the kind of residual, and each one's residuals."""
    fits: list[Any] = list(_some(fit, _MOST_POOLED).values())
    fits = [one if isinstance(one, SeriesResult) else _built_in(one, "A residual") for one in fits]
    kind = kind or "quantile"
    return fits, kind, [one.residuals(kind, seed + i) for i, one in enumerate(fits)]


def _scatter(ax: "Axes", x: NDArray, y: NDArray, **style: Any) -> Any:
    """A great many points are thinned evenly, but the most extreme stay."""
    extreme = np.argsort(abs(y - np.median(y)))[-100:]
    kept = np.union1d(np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(int), extreme)
    return ax.scatter(x[kept], y[kept], s=14 if len(x) < 500 else 5, alpha=0.6, linewidths=0, **style)


def likelihood(fit: Fit | Fits, name: str | None = None, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """The profile log-likelihood of one parameter, by default the first, with its maximum and its interval."""
    name, lines = name or fit.names[0], []
    ax, fits = _axes(ax, name, "log-likelihood less its maximum"), _some(fit, _MOST_CURVES)
    for one in fits.values():
        profile, drop = one.profile(name, level=level), one.view._profile_roots(level)[0] ** 2 / 2
        lines += ax.plot(profile.values, profile.loglik - one.loglik)
        colour, ends = lines[-1].get_color(), np.clip(profile.interval, *profile.values[[0, -1]])
        ax.plot(one.view._value("estimate")[elements_named(one.view._record.shapes, name)], 0, "o", color=colour)
        ax.plot(ends, [-drop, -drop], color=colour, linewidth=2)
        for end, marker in zip(ends, np.where(np.isinf(profile.interval), ["<", ">"], "|").tolist(), strict=True):
            ax.plot(end, -drop, color=colour, marker=marker, markersize=9)
        if isinstance(fit, Fit):
            ax.axvspan(*ends, color=colour, alpha=0.1, linewidth=0)
            lower, upper = profile.interval
            ax.set_title(f"{100 * level:g}% interval: {lower:.4g} to {upper:.4g}", loc="left")
    ax.axhline(-drop, **_GUIDE)
    return _legend(ax, lines, list(fits))


def contour(
    fit: Fit | Fits,
    x: str | None = None,
    y: str | None = None,
    levels: Sequence[float] = (0.5, 0.8, 0.95, 0.99),
    ax: "Axes | None" = None,
) -> "Axes":
    """Joint confidence regions of two parameters, by default the first two, with the others maximised."""
    record, fits = fit.view._record.live("A contour"), _some(fit, _MOST_CURVES)
    names = [name or default for name, default in zip((x, y), [*fit.names, ""], strict=False)]
    elements = elements_named(fit.view._record.shapes, names)
    coordinates = record.engine.space.coordinates_of_reported[elements]
    if len(set(coordinates)) != 2 or coordinates.min() < 0:
        wanted = "two single parameters that no constraint or report= ties to others"
        raise InputError(f"A contour needs {wanted}, not {names}.")
    levels = sorted(levels) if isinstance(fit, Fit) else [0.95]
    ax, drops, marks = _axes(ax, *names), -np.log1p(-np.array(levels)), []
    for one in fits.values():
        spans = [one.profile(name, level=1 - (1 - max(levels)) * 2).values[[0, -1]] for name in names]
        grid = np.meshgrid(*(np.linspace(low, high, _GRID) for low, high in spans))
        peak, members = record.peak(one.view.series)[1], np.zeros(_GRID**2, int)
        starts = restart(peak, peak.maxima)[members]
        starts[:, coordinates] = np.column_stack([values.ravel() for values in grid])
        found = heights(refit(peak, members, starts, np.isin(np.arange(starts.shape[1]), coordinates), record.strategy))
        fall = (one.loglik - found) / one.view.bias()  # which gives least squares its F regions
        depth = np.sqrt(np.clip(fall, 0, 100)).reshape(_GRID, _GRID)  # nearly linear, so smooth
        marks += ax.plot(*one.view._value("estimate")[elements], "o")
        curves = ax.contour(*grid, depth, np.sqrt(drops), colors=marks[-1].get_color())
        if isinstance(fit, Fit):
            percentages = {root: f"{100 * level:g}%" for root, level in zip(np.sqrt(drops), levels, strict=True)}
            ax.clabel(curves, fmt=percentages)
    return _legend(ax, marks, list(fits))


def histogram(
    fits: Fit | Fits | Mapping[Any, Fit | Fits] | Comparison, bins: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The response, with the density of one or several built-in fits; of a comparison, the best three.

    For a regression or a batch the density is averaged over the rows.
    """
    if isinstance(fits, Comparison):
        leaders = np.argsort(-np.nansum(fits._weights, axis=1), kind="stable")[:3]
        fits = {name: fits.fits[name] for name in fits._names[leaders]}
    named = dict(fits) if isinstance(fits, Mapping) else {None: fits}
    lines, labels = list[object](), []
    ax = _axes(ax, "", "")
    for position, (name, fit) in enumerate(named.items()):
        series = np.concatenate([_built_in(one, "histogram").view.series for one in _some(fit, _MOST_POOLED).values()])
        about = cast(FamilyDescription, fit.view.description)
        rows = about.rows(fit.view.whole().take(series))
        discrete, y = about.layout.family.support.discrete, rows.columns["y"]
        if about.layout.observation.has("event", "upper", "entry"):
            raise InputError("A histogram of censored or late-entered values would mislead. Use jl.plot.qq.")
        if not position:
            low, high = np.quantile(y, [0.001, 0.999] if len(y) > 500 else [0, 1], method="nearest")
            usual = int(np.clip(1.3 * len(y) ** 0.45, 5, 60))
            edges = np.histogram_bin_edges(y, usual if bins is None else bins, (low, high))
            if discrete and bins is None:
                edges = np.arange(low - 0.5, high + 1 + (high - low) // 60, 1 + (high - low) // 60)
            weights = rows.columns.get("weights=", np.ones(len(y)))
            ax = _axes(ax, about.response, "probability" if discrete else "density")
            shares = np.histogram(y, edges, weights=weights)[0] / weights.sum()
            ax.stairs(shares / np.diff(edges), edges, fill=True, color="0.85")
            margin = 0.05 * (edges[-1] - edges[0])
            points = np.linspace(edges[0] - margin, edges[-1] + margin, 300)
            points = np.unique(np.round(points).clip(low, high)) if discrete else points
        density = rows.average_density(points)
        lines += ax.plot(points, np.where(density > 0, density, np.nan), marker="o" if discrete else "", markersize=3)
        labels.append(_literal(about.layout.family.name if name is None else name))
    return _legend(ax, lines, labels)


def qq(fit: Fit | Fits, level: float = 0.95, seed: int = 0, ax: "Axes | None" = None) -> "Axes":
    """A built-in model's quantile residuals against normal quantiles, with a pointwise band."""
    from scipy.special import betaincinv, ndtri

    normal_quantile(level)
    _, kind, parts = _residuals(fit, None, seed)
    values = np.concatenate(parts).ravel()
    values = np.sort(values[~np.isnan(values)])
    ax, count = _axes(ax, "normal quantile", f"{kind} residual"), len(values)
    expected = ndtri((np.arange(count) + 0.5) / count)
    ranks = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 100)).clip(max=count - 1))
    band = (ndtri(betaincinv(ranks + 1, count - ranks, (1 + side * level) / 2)) for side in (-1, 1))
    ax.fill_between(expected[ranks], *band, color="0.9", linewidth=0)
    ax.axline((0, 0), slope=1, **_GUIDE)
    _scatter(ax, expected, values, zorder=2)
    return ax


def residuals(fit: Fit | Fits, kind: str | None = None, seed: int = 0, ax: "Axes | None" = None) -> "Axes":
    """A built-in model's residuals, with their running mean. By default they are those that `qq` draws.

    They are drawn against the linear predictor of a regression, and otherwise against the row.
    """
    fits, kind, parts = _residuals(fit, kind, seed)
    values, label = np.concatenate(parts).ravel(), "row"
    x = np.concatenate([np.indices(part.shape)[0].ravel() for part in parts])
    if isinstance(about := fit.view.description, FamilyDescription) and (layout := about.layout).blocks:
        rows = about.rows(fit.view.whole().take(np.concatenate([one.view.series for one in fits])))
        x, label = rows.inputs[layout.family.names.index(layout.blocks[0].parameter)], "linear predictor"
    x, values = x[~np.isnan(values)], values[~np.isnan(values)]
    ax, order = _axes(ax, label, f"{kind} residual"), np.argsort(x, kind="stable")
    _scatter(ax, x[order], values[order])
    groups = np.array_split(order, int(np.clip(len(x) // 40, 1, 15)))
    ax.plot([x[group].mean() for group in groups], [values[group].mean() for group in groups], color="C1")
    ax.axhline(0, **_GUIDE)
    return ax


def pointwise(fit: Fit | Fits, ax: "Axes | None" = None) -> "Axes":
    """Each observation's log-likelihood. For one fit, the three lowest get their positions among the rows used."""
    ax, fits, marks = _axes(ax, "observation", "log-likelihood"), _some(fit, _MOST_CURVES), []
    for one in fits.values():
        terms = one.pointwise()
        marks.append(_scatter(ax, np.arange(len(terms)), terms))
    if isinstance(fit, Fit):
        ax.axhline(terms.mean(), **_GUIDE)
        for row in np.argsort(terms)[:3]:
            ax.annotate(str(row), (row, terms[row]), (4, 0), textcoords="offset points", va="center", fontsize="small")
    return _legend(ax, marks, list(fits))


def coefficients(
    fits: Fit | Fits | Mapping[Any, Fit],
    names: Sequence[str] | None = None,
    level: float = 0.95,
    method: str = "wald",
    ax: "Axes | None" = None,
) -> "Axes":
    """Estimates with their intervals, for one or several fits."""
    named = {_literal(k): fit for k, fit in fits.items()} if isinstance(fits, Mapping) else _some(fits, _MOST_CURVES)
    ax, rows, marks = _axes(ax, f"estimate and {100 * level:g}% interval", ""), dict[str, int](), []
    for i, fit in enumerate(named.values()):
        wanted = list(fit.params) if names is None else [names] if isinstance(names, str) else names
        present = [name for name in wanted if name in (*fit.names, *fit.params) or len(named) == 1]
        shown = elements_named(fit.view._record.shapes, present)
        ends = np.concatenate([pair.reshape(-1, 2) for pair in fit.confint(level, method).values()])[shown]
        offset = 0.6 * ((i + 0.5) / len(named) - 0.5)
        places = np.array([rows.setdefault(fit.names[j], len(rows)) for j in shown]) + offset
        marks += ax.plot(estimates := fit.view._value("estimate")[shown], places, "o", markersize=5)
        finite = np.r_[ends[np.isfinite(ends)], estimates[np.isfinite(estimates)], 0]
        ends = ends.clip(finite.min() - 0.1 * np.ptp(finite), finite.max() + 0.1 * np.ptp(finite))
        ax.hlines(places, *ends.T, color=marks[-1].get_color())
    ax.set_yticks(range(len(rows)), list(map(_literal, rows)))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.axvline(0, **_GUIDE)
    return _legend(ax, marks, list(named))


def forecast(
    fit: Fit | Fits | Comparison,
    horizon: int = 12,
    future: object = None,
    levels: Sequence[float] = (0.8, 0.95),
    ax: "Axes | None" = None,
) -> "Axes":
    """The end of a series, and its forecast with intervals. Of a comparison, each series' best model is drawn."""
    drawn = _forecasters(fit)
    about, lines = next(iter(drawn.values()))[1].view.description, list[Any]()
    ax = _axes(ax, "steps after the last observation" if about.last_times is None else about.time, about.response)
    for result, one in drawn.values():
        history, about = one._observed()[0][-max(_HORIZONS_SHOWN * horizon, _LEAST_HISTORY) :], one.view.description
        steps, colour = np.arange(1 - len(history), horizon + 1), f"C{len(lines)}"
        times = steps if about.last_times is None else about.period.after(about.last_times[one.view.series], steps)
        if about.last_times is not None and about.period.zone and not about.period.is_local:
            times = Times(times, about.period.zone).on_local_clock()
        lines += ax.plot(times[:-horizon], history, color=colour, linewidth=1)[:1]
        for level in levels:
            # The whole result reads `future`, which may hold the rows of other series too.
            members, columns = result._forecast(horizon, future, level, wanted=result.view.series == one.view._where)
            own, last = result.view.series[members] == one.view._where, history[-1:].reshape(1, -1)
            paths = {name: values[own].reshape(horizon, -1) for name, values in columns}
            mean, lower, upper = (np.vstack([last, paths[name]]).T for name in ("mean", "lower", "upper"))
            for band in zip(lower, upper, strict=True):
                ax.fill_between(times[-horizon - 1 :], *band, color=colour, alpha=0.15, linewidth=0)
        ax.plot(times[-horizon - 1 :], mean.T, color=colour, linewidth=2)
    if np.asarray(times).dtype.kind in "iu":
        ax.locator_params("x", integer=True)
    return _legend(ax, lines, list(drawn))


def _forecasters(source: Fit | Fits | Comparison) -> dict[str, tuple[Any, Any]]:
    """By label: a result, and the fit of one series in it."""
    most = _MOST_CURVES // 2
    if not isinstance(source, Comparison):
        found: dict[str, tuple[Any, Any]] = {label: (source, one) for label, one in _some(source, most).items()}
    elif isinstance(first := source._first, Fits):
        chosen = [(key, name) for key, name in zip(first.keys.tolist(), source.best, strict=True) if name is not None]
        found = {_label((key, name)): (source.fits[name], source.fits[name][key]) for key, name in chosen[:most]}
    else:
        found = {_label(source.best): (source.best_fit(),) * 2}
    if not found or not all(isinstance(one, SeriesResult) for _, one in found.values()):
        raise InputError("forecast needs a time-series model, such as jl.ets, with a fit that converged.")
    return found


def overview(fits: Fits, name: str | None = None, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """One parameter across a batch, in order of size, with its intervals and the count of each status.

    Estimates that lie far from the rest are drawn as arrowheads at the edge.
    """
    if not isinstance(fits, Fits):
        raise InputError("overview takes the result of fit_many.")
    element = elements_named(fits.view._record.shapes, name or fits.names[0])[0]
    estimates = fits.view._value("estimate")[:, element]
    (ends,) = fits.confint(level, names=fits.names[element]).values()
    order = np.flatnonzero(fits.converged)[np.argsort(estimates[fits.converged])]
    ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_BARS)).astype(int)
    ax, shown = _axes(ax, "series that converged, in order", fits.names[element]), order[ranks]
    values, reach, status = estimates[shown], np.diff(ends[shown])[:, 0] / 2, fits.status[shown]
    ax.vlines(ranks, *ends[shown].T, color="0.8", linewidth=0.8, zorder=1)
    statuses = sorted(set(status), key=lambda word: word != "ok")
    marks = [_scatter(ax, ranks[status == word], values[status == word], zorder=2) for word in statuses]
    title = textwrap.fill(f"{len(fits)} series: {tally(fits.status)}", _TITLE_WIDTH)
    ax.set_title(title, loc="left", fontsize="medium")
    if np.isfinite(reach).any() and (margin := 1.5 * np.nanquantile(reach, 0.8)) > 0:
        # A few wild estimates or wide intervals must not flatten the rest.
        low, high = np.quantile(values, [0.05, 0.95])
        low, high = np.clip([2 * low - high, 2 * high - low], values.min(), values.max()) + np.array([-margin, margin])
        ax.set_ylim(low, high)
        for edge, beyond, marker in ((low, values < low, "v"), (high, values > high, "^")):
            if beyond.any():
                ax.plot(ranks[beyond], np.full(beyond.sum(), edge), marker, color="0.4", markersize=4, clip_on=False)
    return _legend(ax, marks, statuses if len(statuses) > 1 else [])
