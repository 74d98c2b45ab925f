import os
from pathlib import Path

import pytest

from tests.databases import unavailable


@pytest.fixture
def lowest_python():
    """That of an environment with the lowest versions that we allow, ONNX Runtime 1.18 among them. `make lowest` makes one."""
    return Path(os.environ.get("ZOOSMITH_TEST_LOWEST") or unavailable("ZOOSMITH_TEST_LOWEST is not set")).absolute()
