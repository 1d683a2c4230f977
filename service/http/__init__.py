"""What the service and `gcbm review` share: messages, endpoints, guards, refusals and pages."""
