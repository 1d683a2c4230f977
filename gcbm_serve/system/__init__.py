"""What the rest needs of the machine: files, the terminal and child processes."""
