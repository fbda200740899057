"""The picture of a fit's residuals, which are independent and standard Normal if the model is right."""

from typing import Any

import numpy as np

from ..interface import Model, require_fit
from ..summary.diagnostics import diagnose
from .canvas import BLUE, INK, ORANGE, Target, drawing, legend, place, scatter


def plot_diagnostics(model: Model, path: Target = None, diagnosis: Any = None, data: Any = None) -> Any:
    """A Matplotlib figure of `diagnosis`, by default `model.diagnose(data)`, saved to `path` if one is given."""
    require_fit(model, "residual to show")
    diagnosis = diagnosis or diagnose(model, data)
    residuals, qq = diagnosis.residuals, diagnosis.qq
    t = model.axis.numbers(residuals.index.get_level_values(-1))
    with drawing(path, f"Residuals of {type(model).__name__}", 1, 3) as canvas:
        (over_time,), (quantiles, *lags) = canvas.wide, canvas.small
        scatter(over_time, model, np.repeat(t, residuals.shape[1]), residuals.to_numpy().ravel())
        limits = over_time.hlines([-1.96, 1.96], *place(model, np.array([t.min(), t.max()])), ORANGE, "dashed", lw=0.9)
        legend(over_time, [(limits, "95% should lie between these")])
        over_time.set(title="Over time", ylabel="quantile residual")
        canvas.label_time(model, t.min(), t.max())
        canvas.close_gaps(model, t)

        quantiles.fill_between(qq.expected, qq.lower, qq.upper, color=BLUE, alpha=0.22, linewidth=0)
        quantiles.plot(qq.expected, qq.expected, color=BLUE, linewidth=0.8)
        quantiles.plot(qq.expected, qq.observed, "o", color=INK, markersize=2)
        quantiles.set(title="Tails (QQ plot)", xlabel="Normal quantile", ylabel="observed quantile")

        for panel, (name, values) in zip(lags, diagnosis.autocorrelation.items()):
            panel.axhspan(-diagnosis.bound, diagnosis.bound, color=BLUE, alpha=0.22, linewidth=0)
            panel.vlines(values.index, 0, values, np.where(values.abs() > diagnosis.bound, ORANGE, INK), linewidth=2)
            panel.locator_params("x", integer=True)
            panel.set(title=f"Memory of the {name}", xlabel="lag (steps)", ylabel="autocorrelation")
    return canvas.figure
