import pytest
from support.beliefs import Mind

from activegraph_cli import Store


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("beliefs") / "store", env={"AG_ALLOW_EXPLICIT_ID": "1"}) as store:
        yield store


@pytest.fixture
def mind(shared):
    return Mind(shared)
