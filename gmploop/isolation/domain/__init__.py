"""The analyser's terms: abstract values, the state of one analysis, and its guards."""
