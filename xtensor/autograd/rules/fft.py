"""Derivatives of the Fourier transforms."""
