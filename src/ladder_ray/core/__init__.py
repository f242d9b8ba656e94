"""What every layer shares: records, rules, protocols, settings, statistics and errors."""
