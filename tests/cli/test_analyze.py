import json
import subprocess
import sys

import pytest
from msgspec import structs

from allocator.cli.main import main
from allocator.model.status import Comparison, MetricResult, Status, VariantResult

ROWS = "arm,day,won,spend\n" + "".join(
    f"{arm},{at % 2},{int(at < wins)},{at * wins / 10}\n"
    for arm, wins in (("control", 20), ("[red]new", 50))
    for at in range(100)
)


@pytest.fixture
def run(tmp_path, capsys):
    def command(*options):
        (tmp_path / "test.csv").write_text(ROWS)
        with pytest.raises(SystemExit) as stop:
            main(["analyze", str(tmp_path / "test.csv"), "--variant", "arm", "--mde", "1", *options])
        return stop.value.code or 0, *capsys.readouterr()

    return command


def test_the_view_leads_with_the_test_that_fits(run):
    code, out, err = run("--metric", "won", "--metric", "spend:value", "--factor", "day", "--segment", "day")
    assert (code, err) == (0, "")
    assert "Assumed an equal split" in out
    assert out.index("[red]new against control: better") < out.index("z-test, because") < out.index("SHIP")
    assert all(word in out for word in ("Mann-Whitney", "Two-way ANOVA: interaction", "Spearman", "day: 1"))


def test_json_is_a_status_with_more(run):
    code, out, err = run("--metric", "won", "--json")
    document = json.loads(out)
    assert (code, err, document["subjects"]) == (0, "", 200)
    [comparison] = document["metrics"][0]["comparisons"]
    assert set(comparison["classical"]) == {"z", "chi_square", "fisher", "welch_t", "permutation"}
    assert comparison["difference"] == pytest.approx(0.3)
    assert comparison["sequential"]["significant"]
    [metric] = document["metrics"]
    parts = {
        Status: document,
        MetricResult: metric,
        VariantResult: metric["variants"][0],
        Comparison: comparison,
    }
    for kind, part in parts.items():
        assert {field.name for field in structs.fields(kind) if field.required} <= set(part)
    assert comparison["guardrail"] is None


def test_rates_need_none_of_the_slow_imports(tmp_path):
    (tmp_path / "test.csv").write_text(ROWS)
    command = [sys.executable, "-X", "importtime", "-m", "allocator", "analyze", tmp_path / "test.csv"]
    options = ["--variant", "arm", "--metric", "won", "--json"]
    imports = subprocess.run([*command, *options], capture_output=True, text=True, check=True).stderr
    assert "scipy.special" in imports
    assert not [name for name in ("scipy.stats", "pandas", "plotly", "rich.") if name in imports]


def test_a_mistake_is_one_line(run):
    message = "Error: there is no column 'wins'; the columns are 'arm', 'day', 'won', 'spend'\n"
    assert run("--metric", "wins") == (1, "", message)
