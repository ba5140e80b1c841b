"""What the dashboard shows, as JSON values. It reads narrow columns, or few rows, so that it stays quick."""
