"""The column cache beside writers: the races of the journal, each with its route."""
