"""The Python calls. Nothing else imports scikit-learn."""
