"""Where there is no Triton server: a repository, held to the rules of Triton's ONNX Runtime backend.

They are those of `ValidateInputs`, `ValidateOutputs` and `CompareDimsSupported` in its source.
"""

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from export.qualification.doors.trials import RefusalError, Reply
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph

_TYPES = {
    "tensor(uint8)": schema.TYPE_UINT8,
    "tensor(float)": schema.TYPE_FP32,
    "tensor(bool)": schema.TYPE_BOOL,
    "tensor(string)": schema.TYPE_STRING,
}


def config_of(model):
    return text_format.Parse((model / "config.pbtxt").read_text(), schema.ModelConfig())


class Repository:
    def __init__(self, folder):
        self.configs = {model.name: config_of(model) for model in folder.iterdir()}
        self._sessions = {}
        for name, config in self.configs.items():
            assert any((folder / name / "1").iterdir())
            assert all(one.dims for one in (*config.input, *config.output))
            if config.platform == "ensemble":  # Its tensors must have the shapes that its steps show.
                assert not any(one.HasField("reshape") for one in (*config.input, *config.output))
            else:
                self._sessions[name] = cpu_session(folder / name / "1/model.onnx")
                _validate(config, self._sessions[name])

    def infer(self, name, tensors):
        config = self.configs[name]
        if odd := {one.name for one in config.input} ^ tensors.keys():
            raise RefusalError(f"The inputs differ in {odd}.")
        assert all(0 < len(tensor) <= config.max_batch_size for tensor in tensors.values())
        known = dict(tensors) if name not in self._sessions else run_graph(self._sessions[name], tensors)
        for step in config.ensemble_scheduling.step:
            outputs = self.infer(
                step.model_name, {own: known[outer] for own, outer in step.input_map.items()}
            )
            known |= {outer: outputs[own] for own, outer in step.output_map.items()}
        return {one.name: known[one.name] for one in config.output}


def by_the_rules(repository_of, site, trial):
    answers = repository_of(site.repository).infer("gcbm_image", trial.required_tensors(site.model))
    return Reply.each_of(answers, site.model)


def _validate(config, session):
    assert config.backend == "onnxruntime"
    assert not (config.max_batch_size and any(one.optional for one in config.input))
    assert _declared(config.input) == _reported(session.get_inputs())
    assert _declared(config.output).items() <= _reported(session.get_outputs()).items()


def _declared(tensors):
    return {
        one.name: (one.data_type, (-1, *(one.reshape.shape if one.HasField("reshape") else one.dims)))
        for one in tensors
    }


def _reported(values):
    return {
        value.name: (_TYPES[value.type], tuple(size if isinstance(size, int) else -1 for size in value.shape))
        for value in values
    }
