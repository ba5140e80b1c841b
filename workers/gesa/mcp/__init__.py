"""One scope's memory as tools for an assistant, over the Model Context Protocol."""
