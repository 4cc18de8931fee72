"""Events per subject. The posterior is gamma-Poisson, with the data weakened by their overdispersion."""

import numpy as np

from allocator.counts.moments import Moments
from allocator.metrics import priors
from allocator.metrics.drift import level, typical_event
from allocator.metrics.estimator import Estimator
from allocator.model.metric import Prior
from allocator.stats.distributions import Gamma

# A variant's dispersion starts from that of all variants, with the weight of this many active subjects.
# A judgement: enough that one or two subjects do not set it, and under a tenth of the weight from fifty on.
BORROWED_SUBJECTS = 5


class CountEstimator(Estimator):
    def posterior(self, strata: Moments, prior: Prior | None) -> Gamma:
        counts, event = strata.merged().outcome, typical_event(strata)
        overall_mean = counts.total.sum() / max(counts.n.sum(), 1)
        # Gamma(1, 1) would be a strong opinion about a mean of a thousand.
        alpha, beta = priors.stated_shapes(prior) or (1.0, 1 / max(overall_mean, 1))
        if prior and prior.moments:
            mean, variance = prior.moments
            alpha = min(mean**2 / variance, priors.LARGEST_SHAPE)
            beta = alpha / mean

        borrowed = BORROWED_SUBJECTS * event
        overall = counts.spread.sum() / max(counts.total.sum(), 1)
        dispersion = np.maximum((counts.spread + borrowed * overall) / (counts.total + borrowed), 1)
        total, exposure = level(strata.outcome.n, strata.outcome.total, event)
        shape = alpha + priors.with_control(prior, total / dispersion)
        rate = beta + priors.with_control(prior, exposure / dispersion)
        return Gamma(np.maximum(shape, priors.LEAST_SHAPE), np.maximum(rate, 1e-100))
