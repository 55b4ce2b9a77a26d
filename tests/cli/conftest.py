import pytest

from tests.cli.commands import reserve_closed_port


@pytest.fixture
def closed_port():
    with reserve_closed_port() as port:
        yield port
