import os

import pytest

pytest.register_assert_rewrite("support")

from support import Scenario  # noqa: E402


def pytest_collection_modifyitems(items):
    if only := os.environ.get("COMPAT_ONLY", "").split():
        items[:] = [item for item in items if item.name.removeprefix("test_") in only]
    skip = os.environ.get("COMPAT_SKIP", "").split()
    items[:] = [item for item in items if item.name.removeprefix("test_") not in skip]


@pytest.fixture
def s(request):
    scenario = Scenario(request.node.name.removeprefix("test_"))
    yield scenario
    for client in scenario.clients:
        client.close()
