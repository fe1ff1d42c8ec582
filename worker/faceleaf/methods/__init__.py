"""Published methods, as scikit-learn estimators."""

from faceleaf.methods.afdpcfs import AFDPCFS

__all__ = ["AFDPCFS"]
