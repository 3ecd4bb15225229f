import pytest
from support import write_its


@pytest.fixture(autouse=True)
def _data(_isolated):
    write_its()
