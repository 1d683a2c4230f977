"""Doors: the ways in which a user can ask a bundle, all of which must give the same answer."""

from functools import partial

from export.qualification.doors import local, servers
from export.qualification.doors.trials import Door
from gcbm_serve.backends import BACKENDS

DOORS: dict[str, Door] = {
    **{f"Python on {name}": partial(local.python, name) for name in BACKENDS},
    "gcbm predict": local.command,
    "gcbm score": local.batch_job,
    "/predict": servers.predict,
    "/predict_batch": servers.predict_batch,
    "/intervene": servers.intervene,
    "/v2": servers.open_inference,
    "Triton": servers.triton,
    "portable graph": local.portable,
    "engine": local.engine,
}
