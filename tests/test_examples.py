import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_example(device, example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.startswith("PASS")
