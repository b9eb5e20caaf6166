"""Contrastive pre-training of wav2vec 2.0."""
