"""Untrained networks from an xconfig, or from the config files that Kaldi expands one into."""
