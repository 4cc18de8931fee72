"""The models in the terminal, the JSON and the report, and on a server's export."""

import json
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
from click.testing import CliRunner

from allocator import analyze
from allocator.cli.commands.analyze import analyze as command
from tests.support.exported import varied, visit
from tests.support.shoppers import shoppers
from tests.support.trial import ok
from tests.support.waiting import wait_for

HOSTILE = "<b>[red]x"
TITLES = [
    "Balance of the",
    "Regression of spend",
    "Joint test",
    "Outcome plan",
    "Causal graph",
    "Assumptions of",
]


def test_every_model_is_in_every_output_and_names_stay_text(tmp_path):
    shoppers(600).rename(columns={"visits": HOSTILE}).to_csv(tmp_path / "a.csv", index=False)
    options = "--variant group --metric spend --metric q1 --covariate history --covariate region --joint"
    options += " --outcome plan --assumptions --resamples 99 --graph"
    given = [str(tmp_path / "a.csv"), *options.split(), f"variant -> {HOSTILE} -> spend"]
    text = (
        CliRunner()
        .invoke(command, [*given, "--html", str(tmp_path / "a.html")], catch_exceptions=False)
        .output
    )
    page = (tmp_path / "a.html").read_text("utf-8")
    assert [title for title in TITLES if title not in text or title not in page] == []
    assert f"comes through {HOSTILE}, which is" in text
    assert f"These are assumed: {HOSTILE} -> spend" in text
    assert HOSTILE not in page
    models = json.loads(CliRunner().invoke(command, [*given, "--json"]).stdout)["models"]
    assert set(models) == {"covariates", "regressions", "joint", "outcomes", "graph", "assumptions", "shapes"}


def test_a_plain_analysis_loads_no_model(tmp_path):
    shoppers(60).to_csv(tmp_path / "a.csv", index=False)
    script = (
        "import sys, allocator; allocator.analyze(sys.argv[1], variant='group', metric='spend');"
        "print([x for x in sys.modules if 'modelling' in x or x in ('statsmodels', 'networkx')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.csv"], text=True) == "[]\n"


def analyze_export(trial, folder, **options):
    (folder / "a.csv").write_bytes(trial.server.admin.get(f"{trial.path}/export").content)
    sidecar = ok(trial.server.admin.get(f"{trial.path}/export/sidecar"))
    return analyze(folder / "a.csv", experiment=sidecar, resamples=99, **options)


@pytest.mark.extra
def test_a_bandits_export_is_refused(server, tmp_path):
    trial = varied(server, keys=["control", "b"], policy={"type": "thompson"})
    visit(trial, 60)
    with pytest.raises(ValueError, match="a split that never changed"):
        analyze_export(trial, tmp_path, graph="variant -> buy -> revenue")


@pytest.mark.extra
def test_an_export_takes_models_and_keeps_its_verdict_until_its_weights_change(server, tmp_path):
    trial = varied(
        server, keys=["control", "b"], metrics=[{"key": "revenue", "type": "value"}, {"key": "buy"}]
    )
    visit(trial, 400)

    exported = partial(analyze_export, trial, tmp_path)
    result = exported(
        covariate=["segment_device", "covariate_revenue"],
        joint=True,
        outcome="segment_device",
        graph="variant -> buy -> revenue",
    )
    models, means = result.models, pd.read_csv(tmp_path / "a.csv").groupby("variant").revenue.mean()
    assert models.regressions[0].comparisons[0].unadjusted.value == pytest.approx(means.b - means.control)
    assert models.graph.effects[-1].measured.value == pytest.approx(means.b - means.control)
    assert (models.joint.metrics, len(models.outcomes[0].levels)) == (["revenue", "buy"], 4)
    assert "still running" in models.notes[0]
    assert result.metrics == exported().metrics

    ok(trial.put(variants=[{"key": "control", "weight": 1}, {"key": "b", "weight": 4}]))
    wait_for(lambda: visit(trial, 30) and not exported().study.had_one_split)
    with pytest.raises(ValueError, match="a split that never changed"):
        exported(joint=True)
