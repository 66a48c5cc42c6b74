host: admin.harbour.example
# Staff come in over the VPN, from 10.20.0.0/16.
ingress:
  - cidr: 0.0.0.0/0
    port: 443
  - cidr: 10.30.4.0/24  # monitoring
    port: 9090
