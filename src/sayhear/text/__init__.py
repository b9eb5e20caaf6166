"""Text: normalisation, tokenizers, error rates, and the front end of a voice."""
