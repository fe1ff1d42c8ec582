"""Published methods, as scikit-learn estimators."""

from faceleaf.methods.afdpcfs import AFDPCFS
from faceleaf.methods.fbclus import FBCLUS
from faceleaf.methods.kmeans_svm_tree import KMeansSVMTree

__all__ = ["AFDPCFS", "FBCLUS", "KMeansSVMTree"]
