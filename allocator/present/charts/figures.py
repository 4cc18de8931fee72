"""Every chart of one metric and one pair of variants."""

from allocator.counts.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.history import Focus, choose
from allocator.model.run_state import RunState
from allocator.present.charts import beliefs, timelines
from allocator.present.charts.drawing import Chart, View
from allocator.results.evidence import Evidence


def charts(
    experiment: Experiment,
    counts: Counts,
    run_state: RunState,
    metric: str | None = None,
    baseline: str | None = None,
    variant: str | None = None,
) -> dict[str, Chart]:
    """In the order in which to show them."""
    view = View(Evidence(experiment, counts, run_state), choose(experiment, Focus(metric, baseline, variant)))
    lift = beliefs.lift_of(view)
    return {
        "posteriors": beliefs.posteriors(view),
        "sequence": timelines.sequence(view),
        "lift_density": beliefs.lift_density(view, lift),
        "lift_cumulative": beliefs.lift_cumulative(view, lift),
        "means": timelines.means(view),
        "weights": timelines.weights(view),
    }
