"""What both programs are built from: commands, estimators, searches and reports."""
