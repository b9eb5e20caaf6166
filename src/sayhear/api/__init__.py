"""The Python calls. Each imports what it needs when it is called, so that the light ones start quickly."""
