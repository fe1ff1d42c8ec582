"""FBCLUS: clustering by filtering a grid of counts."""

from faceleaf.methods.fbclus.estimator import FBCLUS

__all__ = ["FBCLUS"]
