"""Writing a bundle's graphs anew, so that they weigh answers as its manifest says, and explain any class."""

from pathlib import PurePosixPath
from typing import Any

from export.graph.explaining import add_explained
from export.graph.finishing import save_graph
from export.graph.weighing import add_weighing, load_plain
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.records.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.system.storage import file_sha256


def equip(bundle: Bundle) -> dict[str, Any]:
    """Write each graph anew, and return the fields of the manifest that change."""
    manifest = bundle.manifest
    head, files = load_plain(bundle.folder / HEAD_FILE).graph, dict(manifest.files)
    for name in manifest.files:
        if name == HEAD_FILE or (manifest.weighs and PurePosixPath(name).name in (MODEL_FILE, HEAD_FILE)):
            model, path = load_plain(bundle.folder / name), bundle.folder / name
            add_weighing(model, head, manifest)
            if name == HEAD_FILE:
                add_explained(model.graph)
            path.unlink()
            save_graph(model, path)
            files[name] = file_sha256(path)
    return {"files": files}
