"""The files and flags of Kaldi's training scripts."""
