"""Every chart of one metric and one pair of variants."""

from allocator.counts.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.history import Focus, choose
from allocator.model.run_state import RunState
from allocator.present.charts import beliefs, timelines
from allocator.present.charts.drawing import Chart, Plotter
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
    plot = Plotter(
        Evidence(experiment, counts, run_state), choose(experiment, Focus(metric, baseline, variant))
    )
    lift = beliefs.lift_of(plot)
    return {
        "posteriors": beliefs.posteriors(plot),
        "sequence": timelines.sequence(plot),
        "lift_density": beliefs.lift_density(plot, lift),
        "lift_cumulative": beliefs.lift_cumulative(plot, lift),
        "means": timelines.means(plot),
        "weights": timelines.weights(plot),
    }
