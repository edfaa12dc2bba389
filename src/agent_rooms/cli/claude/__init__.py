"""The user's Claude Code and shell: what `setup` changes there, and `doctor` checks."""
