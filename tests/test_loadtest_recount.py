"""The recount's benchmark and simulation, at small sizes."""

import numpy as np

from loadtest import recount
from loadtest.proof import recounted
from loadtest.proof.study import Settings


def test_the_benchmark_times_a_journal_with_all_that_makes_a_recount_hard(tmp_path):
    assert recount.generate(tmp_path, 50_000) < recount.MOST_BYTES
    with recount.open_journal(str(tmp_path)) as journal:
        found = recount.recount(journal, *recount.run_with(recount.METRICS["value"]))
    assert found.counts.subjects.sum() == 5000
    assert found.automatic == list(found.on_arrival.metrics) == ["new"]
    assert found.uncounted["new"]["nothing_to_refund"]
    assert all(recount.measure(tmp_path, "where", plain).cpu_seconds > 0 for plain in (False, True))


def test_nothing_that_the_simulated_variant_causes_gets_into_a_covariate():
    for outcome, covariate in recounted.recounted(Settings(effort=0.02)).values():
        np.testing.assert_allclose(covariate[0], covariate[1])
        np.testing.assert_allclose(outcome[0], outcome[1])
        assert np.corrcoef(outcome[0], covariate[0])[0, 1] > 0.1
