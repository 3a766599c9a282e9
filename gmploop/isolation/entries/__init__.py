"""Libraries as data. `docs/libraries.md` shows how to write an entry.

- `entry` is the format, and `shipped/` has the entries that come with gmploop.
- `tables` turns an entry into a table for the catalogue. `use` is what each of its calls does:
  the one rule for callbacks. `holdings` finds the application's code inside a library.
- `locks` guards what a library fills at its first use.
- `audit` checks an entry against the real library, and `state` lists what that library keeps.
"""
