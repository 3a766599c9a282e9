"""All that gmploop knows of redis-py. `table` is for the analyser, and `lending` is the adapter."""
