"""MarkupSafe, whose strings are immutable."""

from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Library, each

LIBRARY = Library(
    packages=("markupsafe",),
    read_against="MarkupSafe 3.0.4",
    functions=each("Markup escape escape_silent soft_str", CONVERTS, "markupsafe"),
    scalars=("markupsafe:Markup",),
)
