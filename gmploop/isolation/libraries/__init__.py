"""What the analysis knows of libraries: one table a module."""
