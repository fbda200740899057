"""Pictures of a fit, of its residuals and of its forecast."""

from .endpoints import plot_endpoints
from .fit import plot
from .forecast import plot_forecast
from .residuals import plot_diagnostics
