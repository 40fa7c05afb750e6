"""Text and table formats: bytes become cells, cells a sheet of numbers, and the sheet records."""
