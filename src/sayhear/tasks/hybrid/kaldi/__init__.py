"""What Kaldi's training scripts take and leave behind: their flags, data folders, targets, and experiment folder."""
