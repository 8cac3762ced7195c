"""The processes in which targets run and audits are judged."""
