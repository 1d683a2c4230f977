"""`gcbm review`: the console on a batch job's doubtful rows, for one person on this machine."""
