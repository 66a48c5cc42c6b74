"""Terminal tables, HTML pages and traces."""
