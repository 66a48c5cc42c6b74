name: fleet-telemetry
summary: Collects each bike's position and charge
language: rust
owner: null
