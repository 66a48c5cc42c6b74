name: admin-console
summary: Lets staff refund rides and unlock bikes
language: ruby
owner: ops-tools
