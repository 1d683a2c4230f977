"""`gcbm label`: the page on which one person labels concepts."""
