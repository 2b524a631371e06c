"""The dashboard and the HTML report: the same pages, served or written as one file."""
