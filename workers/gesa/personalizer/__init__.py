"""Azure Personalizer's API, for the programs that were written against it."""
