"""Training the report writer: cross-entropy, then policy gradient."""
