"""Facts about the live program. Nothing here interprets a call."""
