"""The agents, and the two hosts that run them: Faust and the embedded runner."""
