"""This package has tasks, and the brakes that keep agents from answering each other for ever."""
