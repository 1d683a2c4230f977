"""`head.onnx`: from states and overrides to answers, without the encoder."""

from pathlib import Path

from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph, takes
from gcbm_serve.records.contract import OVERRIDE, STATE, TRUST, Floats, Outputs
from gcbm_serve.records.trust import Trust, trust_input


class Head:
    """It is so small that it runs fastest on the CPU, in the calling thread."""

    def __init__(self, graph: Path | bytes) -> None:
        self._session = cpu_session(graph, threads=1)
        state, (classes, concepts, *_) = self._session.get_inputs()[0], self._session.get_outputs()
        self.sizes: tuple[int, int, int] = state.shape[1], classes.shape[1], concepts.shape[1]
        """S, C and K"""
        self._weighs = takes(self._session, TRUST)

    def __call__(self, state: Floats, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        """`state` is `[B, S]`; `override` is `[1, K]` or `[B, K]`.

        The overrides are for checking the graphs. The runtime gives none, and applies the rule itself, since
        an earlier release's graph has that release's rule.
        """
        level = trust_input(trust) if self._weighs else None
        arrays = run_graph(self._session, {STATE: state, OVERRIDE: override, TRUST: level})
        return Outputs.of(arrays | {STATE: state})
