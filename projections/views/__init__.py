"""The figures behind the dashboard, the HTML report and the score card."""
