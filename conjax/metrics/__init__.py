"""Long-horizon measures of a dynamical model: forecasts, attractor geometry, spectra and Lyapunov exponents.

A prediction that is not finite always counts against the model. It is never left out.
"""

from conjax.metrics.attractors import power_spectrum_distance, state_space_divergence
from conjax.metrics.forecasts import forecast_error, valid_prediction_time
from conjax.metrics.lyapunov import lyapunov_spectrum

__all__ = [
    "forecast_error",
    "lyapunov_spectrum",
    "power_spectrum_distance",
    "state_space_divergence",
    "valid_prediction_time",
]
