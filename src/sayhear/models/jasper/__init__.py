"""The Jasper family."""
