"""Files at URLs. A job works on local copies, which are fetched and sent at its edge."""
