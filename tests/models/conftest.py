import pytest

from tests.availability import unavailable


@pytest.fixture
def transformers(torch):
    try:
        import transformers
    except ImportError:
        unavailable("transformers is not installed")
    return transformers
