"""The commands. Each imports what is slow, such as a front end, only when it runs."""
