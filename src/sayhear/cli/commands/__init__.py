"""A module for each command, with its `SUMMARY`, `declare` and `run`. None imports anything heavy until it runs."""
