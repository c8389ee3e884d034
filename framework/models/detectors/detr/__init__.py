"""DETR: a transformer that predicts a set of objects, one for each of its queries."""
