"""What the analysis knows of libraries: one table a module, named `LIBRARY`.

`catalogue` loads each once its library has been imported. The modules without a table, such as
`codecs`, `jinja2_loading` and `settings`, are parts of others.
"""

from functools import partial

from gmploop.isolation.rules import Library

standard_table = partial(Library, packages=(), read_against="CPython 3.11 to 3.15")
