"""G, P and M. `scheduler.py` opens with how they fit together."""
