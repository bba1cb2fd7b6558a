"""What every request passes, in this order: `observe`, `authentication` and `rate_limit`."""
