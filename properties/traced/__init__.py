"""An operation from a traced reference. Each shape has a graph of its own, for one slice."""
