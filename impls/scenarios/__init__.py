"""Scenarios, for operations with state: layers, models and optimizers.

`scenario(function, device, *arrays, *parameters)` gets NumPy arrays, plays its steps on the target,
and returns what it saw as a dict of NumPy arrays and plain data. It judges nothing. Standalone
scripts quote scenarios, so they may use only NumPy, their framework and its adapter.
"""
