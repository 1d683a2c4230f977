"""`python -m benchmarks.batch speed REAL_DATA` and `python -m benchmarks.batch growth`"""

import typer

from benchmarks.batch.growth import growth
from benchmarks.batch.speed import speed

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(speed)
app.command()(growth)

if __name__ == "__main__":
    app()
