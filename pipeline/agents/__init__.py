"""The agents. `app.py` is their Faust app, and `hosting/` runs them."""
