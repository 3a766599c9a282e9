"""What asyncpg's queries give. Its pools and connections are not described, so they stay home."""

from gmploop.isolation.rules import Library

LIBRARY = Library(
    packages=("asyncpg",),
    read_against="asyncpg 0.31 to 0.32",
    scalars=("asyncpg.pgproto.pgproto:UUID",),
    records=("asyncpg:Record",),
)
