"""The part of the back-end protocol for factorizations and Fourier transforms."""


class MatrixBackend:
    """Factorizations and Fourier transforms."""
