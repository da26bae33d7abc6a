scrape_configs:
  - job_name: sluice
    scrape_interval: 15s
    # One of the server's API keys. Leave this out if it has none.
    authorization:
      credentials_file: sluice-api-key
    # Each replica by itself, and not the load balancer.
    static_configs:
      - targets: ["127.0.0.1:1919"]
