"""Makes the helpers in this folder importable from every test, and keeps the tests out of the user's cache."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
