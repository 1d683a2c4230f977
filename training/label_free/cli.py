"""`gcbm select-concepts`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.errors import DataError, OutputError
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.system.terminal import notice
from training.cli import Embeddings, Images


def select_concepts(
    data: Annotated[Path, typer.Argument(help="The data that the concepts are for.")],
    concepts: Annotated[Path, typer.Option(help="The candidates: a list, or an .npz with their embeddings.")],
    out: Annotated[Path, typer.Option(help="The list to write. An .npz holds the embeddings too.")],
    count: Annotated[
        int | None, typer.Option(min=1, help="Choose this many of those that pass the filters.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(help="An open_clip: encoder.")] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    config: Annotated[
        str | None, typer.Option(help="The settings that you will train with, so that the splits agree.")
    ] = None,
    max_length: Annotated[int, typer.Option(help="Drop concepts with more characters.")] = 30,
    class_similarity: Annotated[float, typer.Option(help="Drop concepts nearer to a class name.")] = 0.85,
    concept_similarity: Annotated[float, typer.Option(help="Drop concepts nearer to an earlier one.")] = 0.9,
    least_presence: Annotated[
        float, typer.Option(help="Drop concepts whose five best images score less.")
    ] = 0.25,
    coverage_weight: Annotated[float, typer.Option(min=0, help="Of variety, against specificity.")] = 1.0,
    seed: Annotated[
        int | None, typer.Option(help="Use the seed that you will train with: it draws the splits.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing list.")] = False,
) -> None:
    """Filter a list of concepts in words, and choose a varied few that tell the classes apart."""
    import numpy as np

    from training.label_free.selection import Filters, filter_concepts, select_submodular
    from training.train import plan

    if out.exists() and not force:
        raise OutputError(f"{out} already exists. Choose another file, or replace it with --force.")
    flags = {"concepts": concepts, "encoder": encoder, "images": images, "embeddings": embeddings}
    inputs = plan(data, config, {"model": "pcbm", "seed": seed, **flags}).inputs()
    dataset, space = inputs.dataset, inputs.space
    assert space is not None
    filters = Filters(max_length, class_similarity, concept_similarity, least_presence)
    dropped = filter_concepts(dataset, space, inputs.class_embeddings, filters)
    for reason, number in Counter(dropped.values()).items():
        notice(f"Dropped {number:,}: {reason}")
    kept = [k for k in range(len(space.concepts)) if k not in dropped]
    if not kept:
        raise DataError("No concept passes the filters. Loosen the one that drops the most.")
    if count:
        kept = select_submodular(dataset, space, kept, count, coverage_weight)
    names = [dataset.schema.concepts[k] for k in kept]
    with atomic_file(out) as staged, staged.open("wb") as file:
        if out.suffix == ".npz":
            np.savez(file, names=np.array(names), embeddings=space.concepts[kept])
        else:
            file.write("".join(f"{name}\n" for name in names).encode())
    print(f"Wrote {len(names):,} of {len(space.concepts):,} concepts to {out}.")
