"""Functions that the standard lacks."""

__all__: list[str] = []
