"""The scikit-learn estimators, and what turns their input into runs."""
