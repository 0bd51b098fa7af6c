"""Makes the helpers in this folder importable, orders the tests, and keeps them out of the user's cache."""

import pytest


def pytest_collection_modifyitems(items):
    """Files with slow tests start first, so that no core waits for one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in slow, "worker" not in item.path.parts))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
