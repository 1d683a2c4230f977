"""The `gcbm` command, and the subcommands that need nothing but the runtime."""
