"""What the analyser is told of aiohttp, whose code it never interprets."""
