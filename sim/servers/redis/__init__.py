"""The Redis protocol, with fakeredis as the data store."""
