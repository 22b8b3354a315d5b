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


def test_models_are_drawn_by_their_tokens(tmp_path):
    ratios = {"bf16 rcr 4x768x768": 1.2, "bf16 rcr 2000x768x3072": 0.9}
    rows = [{"group": "gemm-models", "workload": name, "ratio": it} for name, it in ratios.items()]
    (tmp_path / "rows.json").write_text(json.dumps([*rows, rows[0] | {"group": "other"}]))
    paths = tmp_path / "rows.json", tmp_path / "chart.svg"
    run_python(ROOT / "tools/chart.py", *paths, "--by-tokens")

    gain, loss = ElementTree.parse(paths[1]).findall("{*}circle")
    assert float(gain.get("cx")) < float(loss.get("cx"))
    assert float(gain.get("cy")) < float(loss.get("cy"))
    assert gain.get("fill") != loss.get("fill")
