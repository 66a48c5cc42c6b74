"""Code that two or more topologies share."""
