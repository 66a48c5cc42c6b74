name: notifications
summary: Sends receipts and reminders
language: python
owner: growth
