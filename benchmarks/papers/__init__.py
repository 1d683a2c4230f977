"""Our figures beside the two papers' tables. docs/papers.md has the commands and what they printed."""
