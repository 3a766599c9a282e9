"""The abstract interpreter, with a module for each kind of instruction."""
