"""Untrained networks from an xconfig, or from the config files that Kaldi expands one into.

`layers` expands an xconfig into config lines, `components` turns a `component` line into fields and initial weights,
and `stages` applies the files in turn.
"""
