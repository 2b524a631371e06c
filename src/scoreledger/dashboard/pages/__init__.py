"""One module for each page: its queries, and what it gives its template."""
