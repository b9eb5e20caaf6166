"""Finding a known text in a recording."""
