"""Escapes the application's names, so that they cannot forge log lines or drive a terminal."""


def printable(text: str) -> str:
    """Escape line breaks and other control characters."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
