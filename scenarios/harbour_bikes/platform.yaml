# What every service inherits, unless it has an override here or a value of its own.
# http_timeout is a duration such as 5s or 250ms. rate_limit is in requests a second. null means none.
defaults:
  http_timeout: null
  rate_limit: null
  log_level: info
overrides: {}
