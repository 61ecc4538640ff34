"""Keeps a Neo4j or SPARQL database equal to the graph."""
