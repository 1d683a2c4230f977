"""The app of `gcbm review` on a real job, or of `gcbm label` on a stand-in. `/readyz` lists its routes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import typer
from starlette.responses import JSONResponse
from starlette.routing import Route

from gcbm_serve.batch.store.results import open_job
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.labelling import Grid
from service.http.listening import listen, serve_until_stopped
from service.labelling.app import Answers, labelling_app
from service.review.app import review_app
from service.review.queue import Queue
from service.review.session import ReviewSession


@dataclass
class _Labelling:
    """The real one needs an encoder of text."""

    files: Sequence[Path]
    preprocessing: Preprocessing

    def grid(self, concept: str | None, skipped: frozenset[str], back: int) -> Grid:
        return Grid(concept=None, phrase=None, images=[], tallies=[], table="", checking=False, saved_grids=0)

    def answer(self, concept: str, answers: Answers, before: Answers) -> list[str]:
        return []


def main(command: str, scores: str, image: Path, host: str = "", port: int = 0) -> None:
    job = open_job(scores, None)
    session = ReviewSession(job, Queue(job, True), None, None)
    stand_in = _Labelling([image], session.explainer.manifest.preprocessing)
    app = review_app(session, "") if command == "review" else labelling_app(stand_in)
    routes = {route.path: sorted(route.methods or ()) for route in app.routes if isinstance(route, Route)}
    app.add_route("/readyz", lambda request: JSONResponse(routes))
    serve_until_stopped(app, listen(host, port, "--port"))


if __name__ == "__main__":
    typer.run(main)
