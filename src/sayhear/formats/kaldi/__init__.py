"""Kaldi's nnet3 models, option files and training flags. This file imports nothing, so that `flags` stays light."""
