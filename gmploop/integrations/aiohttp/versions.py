"""The versions of aiohttp, and of what it is built on, that its tables and its adapter know."""

import sysconfig

# Before aiohttp 3.13, all threads would share one buffer for headers. A patch release can matter
# too: 3.14.4 gave the parsers a shared cache.
AIOHTTP = "aiohttp 3.13 to 3.14.5"

# Without the GIL, an older propcache may free a value while another thread reads it, and an older
# yarl quotes into one buffer. multidict is safe only because no thread changes one that is shared.
_WITHOUT_THE_GIL = "propcache 0.5.3 to 0.5, yarl 1.20 to 1.25, multidict 6.7 to 7.3"
_WITH_THE_GIL = "propcache 0.2 to 0.5, yarl 1.17 to 1.25, multidict 6 to 7.3"
_BELOW = _WITHOUT_THE_GIL if sysconfig.get_config_var("Py_GIL_DISABLED") else _WITH_THE_GIL

READ_AGAINST = f"{AIOHTTP}, {_BELOW}, frozenlist 1.5 to 1.8"
