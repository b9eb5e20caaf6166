"""Recordings that are too long to be heard whole."""
