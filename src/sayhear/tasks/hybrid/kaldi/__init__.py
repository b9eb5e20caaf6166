"""What Kaldi's training scripts take and leave: their flags as a recipe, data folders, targets and experiments."""
