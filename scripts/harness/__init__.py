"""The programs behind `scripts/chaos`, `scripts/bench` and `scripts/screenshot`."""
