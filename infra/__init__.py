"""Brokers, images and checks that run beside the product."""
