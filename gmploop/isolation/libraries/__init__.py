"""What the analysis knows of libraries: one table a module, named `LIBRARY`.

`catalogue` loads each once its library has been imported. The modules without a table, such as
`codecs`, `jinja2_loading` and `settings`, are parts of others.
"""
