"""Sharing a run among processes. The first one leads and writes the run's folder; the workers carry out its orders."""
