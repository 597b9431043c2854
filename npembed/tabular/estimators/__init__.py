"""The scikit-learn estimators, and their files.

May import: core, io, preprocessing, tabular.
"""

from npembed.tabular import require_estimators

require_estimators()
