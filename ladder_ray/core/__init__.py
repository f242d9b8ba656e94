"""What every layer shares: records, slice rules, protocols, settings, statistics, ridge regression and errors."""
