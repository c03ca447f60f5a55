"""The toolkits that Backwords is measured against, each in its own virtual environment."""
