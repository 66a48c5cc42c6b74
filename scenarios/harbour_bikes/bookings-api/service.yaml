name: bookings-api
summary: Reserves a bike and takes the deposit
language: python
owner: rentals
