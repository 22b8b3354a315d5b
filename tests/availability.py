import os

import pytest


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI may skip nothing for want of a tool")
    pytest.skip(reason)
