"""When a span may use a request that middlewares have handled."""

import pytest
from aiohttp.test_utils import make_mocked_request

from gmploop.integrations.aiohttp.tables.server import is_stock_request


@pytest.mark.parametrize(
    ("change", "is_stock"),
    [
        ("request['user'] = request.user = []", True),
        ("request.match_info['id'] = 1", True),
        ("request.match_info['cart'] = []", False),
        ("request.json = print", False),
        ("request.__class__ = type('Own', (type(request),), {'__module__': 'app'})", False),
    ],
)
@pytest.mark.filterwarnings("ignore")
async def test_a_request_that_a_middleware_has_changed(change, is_stock):
    request = make_mocked_request("GET", "/", match_info={"id": "1"})
    exec(change, {"request": request})
    assert is_stock_request(request) is is_stock
