"""The commands of `service`."""
