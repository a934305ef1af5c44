"""From a user's recording to a `PreparedSystem`: validation, state reconstruction and reduction."""
