"""The batching writer, message decoders and live bridges."""
