"""The standard's linear algebra extension."""
