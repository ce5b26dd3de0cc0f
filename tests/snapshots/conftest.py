import pytest
from support.editing import Project


@pytest.fixture
def project(ag, model):
    return Project(ag, model)
