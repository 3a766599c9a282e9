"""Programs as people write them. None names gmploop, or was changed to suit it."""
