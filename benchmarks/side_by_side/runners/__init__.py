"""One program for each tool, which does its work between the turns of a `Meter`."""
