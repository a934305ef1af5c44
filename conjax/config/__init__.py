"""The fields of a run and of a study: their schema, loading and validation."""
