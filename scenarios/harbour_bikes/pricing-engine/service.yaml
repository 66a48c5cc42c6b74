name: pricing-engine
summary: Quotes a price while the rider waits
language: node
owner: rentals
