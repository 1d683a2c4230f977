"""`gcbm tune`: the search for the fastest bundle that answers as well as its run."""
