"""What the analysis knows of libraries: one table a module, named `LIBRARY`.

`catalogue` loads each once its library has been imported. The modules without a table are parts of
others: `aiohttp_request`, `codecs`, `jinja2_loading`, `process`,
`pydantic_schemas` and `serialising`.
"""
