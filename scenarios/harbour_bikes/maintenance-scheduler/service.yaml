name: maintenance-scheduler
summary: Plans workshop visits
language: python
owner: fleet
