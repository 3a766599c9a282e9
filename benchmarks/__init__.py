"""Times gmploop beside other event loops. Run ``python -m benchmarks --help``."""
