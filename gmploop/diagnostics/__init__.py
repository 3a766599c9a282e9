"""What a loop tells of itself. Nothing in this package decides where code runs."""
