"""What conjax stores: work directories, checkpoints and alignments."""
