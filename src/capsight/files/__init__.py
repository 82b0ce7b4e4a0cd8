"""Safe file output."""
