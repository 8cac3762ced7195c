"""`make test-gpu`: all that needs a GPU, from a checkout, with nothing installed."""
