limits:
  per-client: {rate: 100/s, by: ip}
guards:
  api:                       # requests that this service serves
    limits: [per-client]
    timeout: 10s
    bulkhead: {max: auto}
  inventory:                 # calls that it makes
    timeout: 2s
    bulkhead: {max: auto}
    retry: {attempts: 2}
    breaker: {ramp_up: 10s}
