"""How a voice reads: from written text to the symbols that it was trained on."""
