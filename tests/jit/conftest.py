import pytest

import luisa_lang as lc
from tests.support.deferred import deferred_device


@pytest.fixture(params=["cpu", "deferred", "cuda"])
def place(request, planned):
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    return deferred_device() if request.param == "deferred" else lc.Device("cpu")
