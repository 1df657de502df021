"""Derivatives of the factorizations."""
