"""What every other package uses: errors, settings, the console and files."""
