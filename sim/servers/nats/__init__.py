"""The NATS client protocol and JetStream, as a front end to the broker."""
