"""`gcbm label`: which images to ask about, and the table of the answers."""
