"""What a job keeps on disk, and how it goes on from there."""
