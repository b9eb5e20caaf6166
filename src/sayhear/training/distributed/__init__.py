"""Sharing a run among processes."""
