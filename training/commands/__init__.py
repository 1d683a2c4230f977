"""The commands of `training`. PyTorch loads only once one of them runs."""
