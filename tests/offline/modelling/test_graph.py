"""Causal graphs, against lavaan and against statsmodels' regressions."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from allocator.offline.modelling import paths
from tests.support.shoppers import modelled, shoppers

LATENT = """
trust =~ q1 + q2 + q3
variant -> visits, trust -> spend
variant -> spend; history -> visits, spend
"""
# lavaan 0.7.2 on the same rows: sem(estimator = "MLR"), with cluster = "account" for the second.
# Each is an estimate and its standard error. The effects are those of c on spend.
LAVAAN = {
    None: {
        "trust q3": (1.389155786, 0.0617749017),
        "variant trust": (0.916321380, 0.0748569665),
        "trust spend": (1.037305829, 0.1251682040),
        "history spend": (0.412206616, 0.0116983745),
        "direct": (4.999082929, 0.2917508643),
        "indirect": (2.850438259, 0.2228275617),
        "visits": (1.899932751, 0.1797261618),
        "total": (7.849521188, 0.3060788394),
    },
    150: {
        "trust q3": (1.340243579, 0.0560222474),
        "variant trust": (0.786391805, 0.0834041499),
        "trust spend": (0.939174968, 0.1195954879),
        "history spend": (0.413153137, 0.0131304778),
        "direct": (5.529241557, 0.5270922608),
        "indirect": (3.451087358, 0.4678091449),
        "visits": (2.712527860, 0.4580621815),
        "total": (8.980328916, 0.6809081736),
    },
}


def fitted(graph, frame=None, **options):
    return modelled(shoppers() if frame is None else frame, graph=graph, **options).models.graph


@pytest.mark.parametrize("accounts", LAVAAN)
def test_a_latent_mediator_agrees_with_lavaan(accounts, monkeypatch):
    monkeypatch.setattr(paths, "CELLS_AT_ONCE", 5000)  # so that clusters span blocks
    found = fitted(LATENT, shoppers(accounts=accounts), cluster=accounts and "account")
    effect = found.effects[-1]
    ours = {f"{one.source} {one.target}": one.estimate for one in found.arrows}
    ours |= {name: getattr(effect, name) for name in ("direct", "indirect", "total")}
    ours |= {one.mediator: one.effect for one in effect.through}
    for name, (value, error) in LAVAAN[accounts].items():
        assert ours[name].value == pytest.approx(value, rel=1e-4), name
        assert ours[name].standard_error == pytest.approx(error, rel=0.005), name
    assert found.fit.scaled.df == [12]
    assert found.fit.chi_square == pytest.approx(14.564505 if accounts else 14.800132)
    if not accounts:
        assert found.fit.scaled.statistic == pytest.approx(14.833642, rel=0.005)  # estimator = "MLM"
    assert not found.warnings
    assert {(one.source, one.target) for one in found.arrows if one.basis == "randomised"} == {
        ("variant", "visits")
    }


def test_without_a_direct_arrow_the_share_is_of_the_plain_difference_and_the_gap_is_shown():
    frame = shoppers()
    found = fitted("variant -> visits -> spend; history -> spend", frame)
    group = "C(group, Treatment('control'))"
    a, whole = (smf.ols(f"{y} ~ {group}", frame).fit(cov_type="HC0") for y in ("visits", "spend"))
    b = smf.ols("spend ~ visits + history", frame).fit().params["visits"]
    effect = found.effects[-1]
    assert (effect.direct, effect.measured.value) == (None, pytest.approx(whole.params.iloc[2]))
    assert effect.measured.standard_error == pytest.approx(whole.bse.iloc[2], rel=1e-3)
    assert effect.through[0].share == pytest.approx(a.params.iloc[2] * b / whole.params.iloc[2])
    assert [(one.between, one.given, one.contradicted) for one in found.independences] == [
        (("variant", "history"), [], False),
        (("variant", "spend"), ["history", "visits"], True),
        (("history", "visits"), ["variant"], True),
    ]
    theirs = smf.ols(f"visits ~ history + {group}", frame).fit(cov_type="HC2").tvalues["history"]
    assert found.independences[2].test.statistic == pytest.approx(theirs**2)


def test_correlated_errors_make_the_variant_an_instrument():
    frame = shoppers().query("group != 'b'")
    found = fitted("variant -> visits -> spend; visits <-> spend", frame)
    gaps = frame.groupby("group")[["spend", "visits"]].mean().diff().iloc[1]
    assert found.arrows[1].estimate.value == pytest.approx(
        gaps.spend / gaps.visits, rel=1e-5
    )  # Wald's estimator
    assert (found.fit, found.independences) == (None, [])


def test_a_mediator_that_is_worth_more_in_one_variant_is_warned_of():
    frame = shoppers().assign(spend=lambda x: x.spend + 2 * x.visits * (x.group == "c"))
    assert "visits -> spend is not equally steep" in fitted("variant -> visits -> spend", frame).warnings[0]


def test_no_share_is_given_of_an_effect_that_may_be_zero():
    effect = fitted("variant -> visits -> history; variant -> history").effects[-1]
    assert effect.total.p_value > 0.05
    assert (effect.through[0].share, effect.through[0].share_interval) == (None, None)


def test_any_name_is_a_column_and_any_unit_will_do():
    names = {"visits": "访问 次数", "history": 'exit(1); a -> "b"', "region": "C(x)+1", "group": "Test arm"}
    frame = shoppers().assign(history=lambda x: x.history * 1e6 + 1e11).rename(columns=names)
    graph = 'test arm → 访问 次数 -> Spend <- "exit(1); a -> ""b""", C(x)+1'
    odd, plain = (
        fitted(graph, frame, variant="Test arm"),
        fitted("variant -> visits -> spend <- history, region"),
    )
    assert odd.effects[-1].indirect.interval == pytest.approx(plain.effects[-1].indirect.interval, rel=1e-5)
    assert [one.level for one in odd.arrows[-2:]] == ["south", "west"]


def test_empty_cells_are_counted_and_uneven_ones_void_the_randomisation():
    frame = shoppers()
    evenly = fitted("variant -> visits -> spend", frame.assign(visits=frame.visits.where(frame.index >= 30)))
    assert (evenly.subjects, evenly.arrows[0].basis) == (1470, "randomised")
    assert "control 10, b 10, c 10" in evenly.notes[0]
    unevenly = fitted("variant -> visits -> spend", frame.assign(visits=frame.visits.where(frame.spend > 32)))
    assert {one.basis for one in unevenly.arrows} == {"assumed"}
    assert "no longer comparable" in unevenly.warnings[0]


def test_an_arrow_is_not_proven_beside_a_cause_that_the_variant_moved():
    assert {one.basis for one in fitted("variant, visits -> spend").arrows} == {"assumed"}
    assert fitted("variant, history -> spend").arrows[0].basis == "randomised"


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("variant -> visits -> spend -> visits", "a cycle: visits -> spend -> visits"),
        ("history -> group -> spend", r"an arrow into the variant \(history -> variant\)"),
        ("variant <-> spend; visits -> spend", "an arrow into the variant"),
        ("variant -> vists -> spend", "vists"),
        (
            "variant -> visits -> spend; variant -> spend; visits <-> spend",
            "not identified.*spend <-> visits",
        ),
        ("trust =~ q1, q2", "not identified.*the variance of trust"),
        ("variant -> twice -> spend", "not identified: 'spend' follows exactly"),
        ("variant -> plan", "'plan', which holds categories"),
        ("variant -> one", "'one': it is the same for nearly everyone"),
        ("spend =~ q1, q2, q3", "'spend' is a metric"),
        ("variant -> spend; visits ->", "cannot be read at 'visits ->'"),
        ('variant -> "spend', "cannot be read"),
        ("variant spend", "cannot be read"),
        (";", "no arrow"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(graph, cause):
    with pytest.raises(ValueError, match=cause):
        fitted(graph, shoppers(150).assign(one=np.ones(150), twice=lambda x: 2 * x.spend))
