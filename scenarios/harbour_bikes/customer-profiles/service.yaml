name: customer-profiles
summary: Holds riders' accounts
language: go
owner: identity
