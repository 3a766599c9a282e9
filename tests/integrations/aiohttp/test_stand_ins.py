"""When a handler may be taken from under middlewares that stay at home."""

import pytest
from aiohttp.test_utils import make_mocked_request

from gmploop.integrations.aiohttp import stand_ins
from isolation.programs import load


@pytest.mark.parametrize(
    ("body", "accepts"),
    [
        ("return await handler(request)", True),
        ("return await asyncio.wait_for(handler(request), 1)", True),
        ("if getattr(handler, 'public', False): return await handler(request)", True),
        ("print(handler.__name__, hasattr(handler, 'roles'))", True),
        ("return handler is json.dumps", False),
        ("return handler in PUBLIC", False),
        ("return issubclass(handler, web.View)", False),
        ("return inspect.signature(handler)", False),
        ("return await check(handler, request)", False),
        ("return await check(request, handler)", False),
        ("return getattr(handler, '__self__', None)", False),
        ("return handler.__code__", False),
        ("handler.calls += 1", False),
        ("return lambda: handler", False),
    ],
)
def test_a_middleware_may_only_call_its_handler_and_read_its_attributes(body, accepts):
    program = load(f"""
        async def function(request, handler):
            {body}
        class Middleware:
            async def __call__(self, request, handler):
                {body}
    """)
    instance = program.Middleware()
    for middleware in (program.function, instance, instance.__call__):
        assert stand_ins.accepts_stand_in(middleware) is accepts


def test_a_middleware_that_passes_its_arguments_on_is_not_understood():
    assert not stand_ins.accepts_stand_in(lambda *arguments, **keywords: None)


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
    assert stand_ins.is_stock_request(request) is is_stock
