"""`python -m gcbm_serve` is `gcbm`."""

from gcbm_serve.cli import main

main()
