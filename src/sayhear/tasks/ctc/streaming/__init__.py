"""Recognising audio while it arrives."""
