"""Searches over a network's scores: CTC decoding, n-gram models, forced alignment and Kaldi's graphs."""
