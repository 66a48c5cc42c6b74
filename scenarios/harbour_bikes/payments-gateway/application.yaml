server:
  port: 8443
provider:
  url: https://cards.example/v2
  api_key: made-up-harbour-key-do-not-ship
  timeout: 10s
datasource:
  url: ${DATABASE_URL}
