from tfbert.reports.pages.rendering import write_html as write_html  # MOVED
