"""Chat rooms for the coding agents on one machine, and the person running them."""

__version__ = "0.4.0"
