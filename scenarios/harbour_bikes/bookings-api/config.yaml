server:
  port: 8080
  rate_limit: null  # requests a second; the summer peak is 2, and the database copes with 50
payments:
  url: http://payments.internal/charges
  # A card check can take 12s, and the app gives up on us after 25s.
  timeout: null
database:
  url: ${DATABASE_URL}
