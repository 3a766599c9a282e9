"""Keeps names from the application as plain text in logs and terminals."""


def printable(text: str) -> str:
    """Escape line breaks and other control characters."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
