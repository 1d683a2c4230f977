"""`gcbm label`"""

from filelock import FileLock, Timeout

from gcbm_serve.errors import OutputError, SettingsError
from gcbm_serve.options.training import LabelOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import writing
from gcbm_serve.system.terminal import notice
from training.commands.learning import plan_in_words


def label(options: LabelOptions) -> None:
    """You say which images show a concept, a grid at a time.

    Each grid is saved as you go on, and the same command goes on where you stopped.
    """
    from gcbm_serve.tables.lists import read_phrases
    from training.labelling.session import LabellingSession

    data, concepts, out = options.data, options.concepts, options.out
    training = plan_in_words(options)
    if training.settings.data.roi or data.suffix == ".npz":
        raise SettingsError("gcbm label shows whole images, so it takes neither a roi nor embeddings alone.")

    def prepare() -> LabellingSession:
        inputs = training.inputs()
        if inputs.encoder is None or inputs.space is None:
            raise SettingsError("Name the encoder that made the embeddings, with --encoder.")
        return LabellingSession(
            inputs.dataset,
            inputs.space,
            inputs.encoder.preprocessing,
            read_phrases(concepts),
            out,
            options.check,
        )

    lock = FileLock(out.resolve().with_name(f".{out.name}.lock"))
    with writing(out):
        try:
            lock.acquire(timeout=0)
        except Timeout as error:
            raise OutputError(f"Another gcbm label is writing {out}. Use its page, or stop it.") from error
    try:
        call("label", prepare, options.port, options.browser)
    finally:
        lock.release()
    notice(f"Next: gcbm train {out} --concepts {concepts} --out RUN")
