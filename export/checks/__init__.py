"""Whether a graph, a variant or a backend answers as its reference does."""

from gcbm_serve.errors import ExportError


class GateError(ExportError):
    """A variant or an engine strays too far from its reference."""

    exit_code = 1  # It was made, measured and refused, which is no mistake of the user's.
