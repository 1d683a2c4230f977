"""`python -m gcbm_serve` is `gcbm`."""

from gcbm_serve.commands.main import main

main()
