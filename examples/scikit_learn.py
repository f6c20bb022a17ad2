"""Choose between two methods by leaving one group out at a time."""

import numpy as np
import sklearn
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut

from shiftzoo import ShiftClassifier

X, y = load_breast_cancer(return_X_y=True)
clinic = np.arange(len(y)) % 3

# Without routing, scikit-learn gives the groups to the splitter only, and not to fit.
with sklearn.config_context(enable_metadata_routing=True):
    search = GridSearchCV(ShiftClassifier(n_epochs=10), {"algorithm": ["ERM", "groupDRO"]}, cv=LeaveOneGroupOut())
    search.fit(X, y, groups=clinic)
print(f"{search.best_params_['algorithm']} has the best accuracy on a clinic left out: {search.best_score_:.3f}")
