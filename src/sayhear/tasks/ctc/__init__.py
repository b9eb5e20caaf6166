"""Recognisers that are trained with the CTC loss."""
