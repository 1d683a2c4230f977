"""From a file in each format to rows of text, and which of those rows is the header."""
