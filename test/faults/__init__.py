"""The engine fails, or its clients misbehave."""
