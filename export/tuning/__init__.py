"""`gcbm tune`: the search for the fastest bundle that answers as well as its run.

`reduction` and `students` each propose a kind of `candidate` to the `search`, which times it with the
`profiler` and judges it at the `gate`. `writing` makes a bundle of the plan that it chose.
"""
