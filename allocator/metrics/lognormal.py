"""A value that is zero for most subjects and log-normal for the rest, such as revenue.

Its mean is p · exp(μ + σ²/2), with a beta for p, the share above zero. The log of that mean is taken as
normal, with the variances of its three terms added (Cox's method).
"""

import numpy as np
from scipy import special

from allocator.counts.moments import Moments, Sample, divide
from allocator.metrics import priors
from allocator.metrics.drift import additive_drift, level
from allocator.metrics.value import ValueEstimator
from allocator.model.metric import Prior
from allocator.stats.arrays import Floats
from allocator.stats.distributions import LogNormal

# A variant's σ² starts from that of all variants, with this many degrees of freedom. A judgement: enough
# that one or two buyers do not set it, and under a tenth of the weight from forty on.
BORROWED_FREEDOM = 4
# A judgement: σ = 4 is twice the most skewed revenue in docs/evidence.md, and keeps exp(σ²/2) in bounds.
LARGEST_LOG_VARIANCE = 16


class LogNormalEstimator(ValueEstimator):
    def posterior(self, strata: Moments, prior: Prior | None) -> LogNormal:
        logs = strata.merged().logs
        assert strata.logs
        assert logs
        buyers, exposure = level(strata.outcome.n, strata.logs.n)
        alpha, size = 1 + buyers, 2 + np.maximum(exposure, buyers)

        overall = logs.total.sum() / max(logs.n.sum(), 1e-100)
        whole = logs.spread.sum() + logs.n @ (logs.mean - overall) ** 2
        freedom = np.maximum(logs.n - 1, 0) + BORROWED_FREEDOM
        sigma2 = (logs.spread + BORROWED_FREEDOM * whole / max(logs.n.sum() - 1, 1)) / freedom
        sigma2 = np.minimum(sigma2, LARGEST_LOG_VARIANCE)
        mu = np.where(logs.n > 0, _levelled_mean(strata.logs), overall)

        location = special.digamma(alpha) - special.digamma(size) + mu + sigma2 / 2
        of_share = special.zeta(2, alpha) - special.zeta(2, size)  # trigamma
        variance = of_share + sigma2 / np.maximum(logs.n, 1) + sigma2**2 / (2 * freedom)
        precision = 1 / np.maximum(variance, 1e-24)
        if prior:
            location, precision = priors.update_normal(prior, location, precision, _on_log_scale(prior))
        return LogNormal(location, np.maximum(precision**-0.5, 1e-12))


def _levelled_mean(logs: Sample) -> Floats:
    """Amounts drift too. In logs, a stratum's multiplier is an added term."""
    return divide(logs.total.sum(axis=0) - additive_drift(logs.n, logs.total) @ logs.n, logs.n.sum(axis=0))


def _on_log_scale(prior: Prior) -> tuple[float, float] | None:
    if not prior.moments:
        return None
    log_mean, log_variance = np.log(prior.moments)
    variance = np.logaddexp(0, log_variance - 2 * log_mean)
    return log_mean - variance / 2, variance
