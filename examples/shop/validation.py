from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

Model = TypeVar("Model", bound=BaseModel)


async def read_body(request: web.Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await request.read())
    except ValidationError as error:
        problems = error.json(include_url=False, include_input=False)
        raise web.HTTPUnprocessableEntity(text=problems, content_type="application/json") from None
