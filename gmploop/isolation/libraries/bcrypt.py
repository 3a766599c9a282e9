"""bcrypt. Its functions keep no state, and hash without the GIL."""

from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Effect, Library, each

LIBRARY = Library(
    packages=("bcrypt",),
    read_against="bcrypt 4.0 to 5.1",
    functions={
        **each("hashpw checkpw kdf", CONVERTS.but(effects=Effect.RELEASES_GIL), "bcrypt"),
        "bcrypt:gensalt": CONVERTS.but(effects=Effect.VARIES),
    },
)
