name: payments-gateway
summary: Charges cards through the payment provider
language: kotlin
owner: money
