import inspect
from importlib import import_module
from pathlib import Path

import api_reference
import pytest

import ckjit
from tests.support import run_script


def undocumented(name, thing):
    if not (inspect.isclass(thing) or inspect.isroutine(thing) or isinstance(thing, property)):
        return
    text = inspect.getdoc(thing)
    # A dataclass and a value class each make one up from their name.
    if not text or text.partition("(")[0] == name.rpartition(".")[2]:
        yield name
    if inspect.isclass(thing):
        own = [base for base in thing.__mro__ if base.__module__.startswith("ckjit")]
        for member in {each for base in own for each in vars(base) if not each.startswith("_")}:
            yield from undocumented(f"{name}.{member}", getattr(thing, member))


@pytest.mark.parametrize("module", ["ckjit", "ckjit.cache", "ckjit.torch"])
def test_every_public_name_has_a_docstring(module, torch):
    module = import_module(module)
    assert module.__doc__
    assert [it for name in module.__all__ for it in undocumented(name, getattr(module, name))] == []


def test_the_package_declares_its_types():
    assert Path(ckjit.__file__).with_name("py.typed").exists()


def test_the_api_page_and_the_stub_are_current(torch):
    for path, text in api_reference.files().items():
        assert path.read_text() == text, "run tools/api_reference.py"


def test_the_import_leaves_a_programs_frozen_objects_frozen():
    run_script("import gc; gc.freeze(); import ckjit; assert gc.get_freeze_count() > 2000")
