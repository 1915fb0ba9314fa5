"""Questions to `search`: reading them from words, and answering them from phases and visits."""
