"""A run on disk, and a run or bundle opened with the images that it may be measured on."""
