"""What runs the agents: a thread on the embedded log, and Faust workers on Kafka."""
