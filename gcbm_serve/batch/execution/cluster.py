"""From items to the model's outputs, on a Ray cluster.

The driver lists, orders and commits, as in a local job. So the workers share no disk with it: they get the
bundle and the items through Ray, and need only be able to read the images.
"""

import logging
import os
import pickle
from base64 import b64decode, b64encode
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from gcbm_serve.batch.execution.capacity import check_address, plan_pool
from gcbm_serve.batch.execution.encoding import Encoded, ThreadedEncoder, joined
from gcbm_serve.batch.inputs.items import Item, batched
from gcbm_serve.batch.inputs.listing import JobInput
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.engines import engine_folders
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError, MissingExtraError, OutputError, first_line
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.system.terminal import notice

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

try:
    import ray
    import ray.data
except ModuleNotFoundError as error:
    raise MissingExtraError.of("--ray", "ray", error.name) from error

_TASKS_AHEAD = 32
"""For each actor, the object store may hold the answers of this many tasks."""


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster, unless the calling program has."""
    if ray.is_initialized():
        yield
        return
    check_address(address)
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise BackendError(f"Can't join the Ray cluster at {address}: {first_line(error)}.") from error
    try:
        yield
    finally:
        ray.shutdown()


class ClusterEncoder:
    def __init__(self, bundle: Bundle, listing: JobInput, options: ScoreOptions) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        self._pool = plan_pool(nodes, options.backend, options.actors, options.threads)
        manifest = bundle.manifest
        self._answer_bytes = 4 * (len(manifest.classes) + 2 * len(manifest.concepts) + manifest.state_size)
        readers = options.readers or listing.default_readers(self._pool.cores)
        # In a list, so that Ray hands each actor the reference, and the files cross once for each node.
        self._arguments = (
            [ray.put(_files(bundle))],
            options.backend,
            listing.root.url,
            self._pool.cores,
            readers,
        )

    def __call__(self, items: Iterable[Item | None], _start: int) -> Generator[Encoded, None, None]:
        pool = self._pool
        with TemporaryDirectory(prefix="gcbm-") as folder:
            tasks = Path(folder, "tasks")
            with FsPath.of(tasks).explained("write", OutputError), tasks.open("wb") as file:
                lean = (item and item._replace(path="", stamp="", cells=(), overrides=None) for item in items)
                file.writelines(
                    b64encode(pickle.dumps(task)) + b"\n" for task in batched(lean, pool.task_size)
                )
            notice(f"Ray actors: {pool.actors}, each with {pool.cores} CPU and {pool.gpus} GPU.")
            try:
                for batch in self._dataset(tasks).iter_batches(batch_size=None, batch_format="pyarrow"):
                    yield from map(pickle.loads, batch["answer"].to_pylist())
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                raise BackendError(f"The job failed on Ray: {cause}") from error

    def _dataset(self, tasks: Path) -> Any:
        context = ray.data.DataContext.get_current().copy()
        context.execution_options.preserve_order = True
        # Tasks are so small that Ray would otherwise read them all ahead, and keep track of each.
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=self._pool.actors * _TASKS_AHEAD * self._pool.task_size * self._answer_bytes
        )
        context.target_max_block_size = 1  # Each task is a block of its own.
        # Ray takes this many blocks from the reader some ten times a second. Its default is 2.
        context._max_num_blocks_in_streaming_gen_buffer = 4 * self._pool.actors
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        with ray.data.DataContext.current(context):
            return ray.data.read_datasource(_Tasks(tasks), num_cpus=0, override_num_blocks=1).map_batches(
                Scorer,
                batch_size=1,
                batch_format="pyarrow",
                fn_constructor_args=self._arguments,
                compute=ray.data.ActorPoolStrategy(size=self._pool.actors),
                num_cpus=self._pool.cores,
                num_gpus=self._pool.gpus,
            )


class Scorer:
    """An actor. It loads the bundle once, and Ray starts it again if it dies."""

    def __init__(self, files: list[Any], backend: str, root: str, cores: int, readers: int) -> None:
        with TemporaryDirectory(prefix="gcbm-") as folder:
            for name, data in ray.get(files[0]).items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            predictor = Predictor.load(folder, backend, threads=1)
        self._encode = ThreadedEncoder(predictor, FsPath.of(root), cores, readers)

    def __call__(self, tasks: pa.Table) -> pa.Table:
        answers = [
            joined(list(self._encode(pickle.loads(b64decode(task))))) for task in tasks["task"].to_pylist()
        ]
        return pa.table({"answer": list(map(pickle.dumps, answers))})


class _Tasks(ray.data.Datasource):
    """The lines of a file on the driver, read as the actors get through them."""

    def __init__(self, path: Path) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._path = path

    @property
    def supports_distributed_reads(self) -> bool:
        return False

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
        unknown = ray.data.block.BlockMetadata(
            num_rows=None, size_bytes=None, input_files=None, exec_stats=None
        )
        return [ray.data.ReadTask(partial(_read_tasks, self._path), unknown)]


def _read_tasks(path: Path) -> Iterator[pa.Table]:
    with path.open() as file:
        for line in file:
            yield pa.table({"task": [line]})


def _files(bundle: Bundle) -> dict[str, bytes]:
    engines = [file for stage in bundle.stages() for one in engine_folders(stage) for file in one.iterdir()]
    paths = [*(bundle.folder / name for name in (BUNDLE.index_file, *bundle.manifest.files)), *engines]
    return {path.relative_to(bundle.folder).as_posix(): path.read_bytes() for path in paths}
