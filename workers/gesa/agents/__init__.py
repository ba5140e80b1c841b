"""The Faust apps: one for each role, and what gets whole fetches to them."""
