"""What each command does, from paths to a result. The Python calls and the command line share these."""
