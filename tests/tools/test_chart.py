import json
from xml.etree import ElementTree

from tests.support import ROOT, run_python


def test_gains_and_losses_lie_either_side_of_parity(tmp_path):
    ratios = {"a < b": 2, "half": 0.5, "outlier": 50}
    rows = [{"group": "g", "workload": name, "ratio": ratio} for name, ratio in ratios.items()]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    run_python(ROOT / "tools/chart.py", tmp_path / "rows.json", tmp_path / "chart.svg")

    chart = ElementTree.parse(tmp_path / "chart.svg")
    _, gain, loss, outlier = chart.findall("{*}rect")
    assert gain.get("width") == loss.get("width")
    assert gain.get("fill") != loss.get("fill")
    assert float(loss.get("x")) + float(loss.get("width")) == float(gain.get("x"))
    assert float(outlier.get("x")) + float(outlier.get("width")) < float(
        chart.getroot().get("width")
    )
    assert {*ratios, "50.00"} <= {each.text for each in chart.findall("{*}text")}
