"""Kaldi: nnet3 models in and out, stored features, and decoding graphs."""
