"""From a job's input to its rows, on this machine or a cluster."""
