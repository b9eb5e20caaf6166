"""Kaldi-style hybrid recognisers."""
