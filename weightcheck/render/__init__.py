"""One module for each format of a report, with `render(report) -> str`."""
