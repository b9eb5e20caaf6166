"""What people read: the page that shows a run, made from its folder alone, and transcripts in each format."""
