"""The HTML pages. Each module fills the template of its name in `reports/templates`."""
