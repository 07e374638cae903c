"""What the estimators share: stores, back ends and data modules."""
