"""Long work: worker processes, and folders that can be resumed."""
