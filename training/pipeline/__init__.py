"""`gcbm train`: from data to a measured and calibrated run."""
