"""From options, configuration and entry points to audit tasks."""
