import pytest

import sluice


@pytest.fixture(params=sluice.backends())
def context(request):
    return sluice.Context(request.param)
