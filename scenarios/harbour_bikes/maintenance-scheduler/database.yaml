engine: sqlite
path: /data/workshop.db
backup:
  enabled: false
  every: null  # a duration such as 12h, at most 7d
  keep_for: null  # a duration such as 14d
