"""Compares the effective weights of a port with those of its original."""
