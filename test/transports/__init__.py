"""The transports that need a GPU or a library, and what is said where they cannot serve."""
