"""The chat screen. Only this package imports `textual`."""
