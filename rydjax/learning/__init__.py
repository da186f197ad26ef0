"""From features to predictions and scores. Everything here takes plain arrays."""
