"""What `gcbm tune` records in a manifest."""

from gcbm_serve.record import Record


class Tuning(Record):
    """The search's choice."""
