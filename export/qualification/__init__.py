"""`gcbm qualify`: the whole path from training to answers, checked and timed on this machine."""
