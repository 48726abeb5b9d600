from contextlib import closing

import pytest

from heartglass.web.storage.database import Database
from tests.web.helpers import build_voltage_model, start_server


@pytest.fixture
def db(tmp_path):
    with closing(Database(tmp_path / "room")) as database:
        yield database


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("room"), build_voltage_model()) as running:
        yield running
