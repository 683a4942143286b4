# Every key of the format, at least once.
version: 1

limits:
  per-customer:
    rate: 100/s
    by: header.X-API-Key
    burst: 200
    missing_key: refuse
    scope: fleet
    on_store_error: allow
    max_keys: 50000
    prefetch: true
    overrides:
      partner-7: 1000/s
  sms:
    rate: 2/10s
    algorithm: sliding-log
    by: ip
    dry_run: true
  plans:
    rate: 1000/month
    by: [header.X-API-Key, route]
    show_keys: true
    zone: Europe/Paris
    notify_at: [80%, 100%]
    tiers: {by: header.X-Plan, rates: {pro: 100000/month}}
    cost: 10
    settle: json.usage.total_tokens
    charge_on: [200]
  cold-cache:
    rate: 900/s
    warm_up: 30s
    max_wait: 200ms

switches:
  extras:
    state: on
    off_during:
      - {from: 2027-11-10 23:50, until: 2027-11-11 00:30, zone: Asia/Shanghai}
      - {from: 23:45, until: 00:15, days: [sun], zone: Europe/Berlin}
  reviews:
    follows: [extras]
    off_when: {open: [payment], shedding: [inventory], cpu_above: 85%}
    restore_after: 0s

guards:
  checkout:
    limits: [per-customer, sms]
    switch: reviews
  payment:
    timeout: 2s
    breaker:
      window: 30s
      min_calls: 10
      failure_ratio: 0.25
      failures: 40
      consecutive: 5
      slow_after: 800ms
      slow_ratio: 60%
      open_for: 5s
      max_open_for: 1m
      trials: 2
      trial_timeout: 3s
      probe_every: 500ms
      by: host
      show_keys: true
      max_keys: 500
      ramp_up: 20s
    obey_retry_after: 30s
    stream_idle: 20s
    propagate: true
    inherit_from: [10.0.0.0/8, "::1"]
    bulkhead: {max: 10, by: host, show_keys: true, max_per_key: 2, per_key_scope: fleet}
    hedge: {after: 50ms, budget: 5%}
    retry: {budget: none}
  inventory:
    limits: [cold-cache]
    bulkhead: {max: auto, queue: 20, max_wait: 50ms}
    waiting_room: {idle: 10m, page: waiting.html, secret_env: ROOM_SECRET}
    retry: {attempts: 2, backoff: 10ms, max_backoff: 1s, within: 5s, budget: 10%}
    breaker: {window_calls: 50, dry_run: true}

proxy:
  listen: 127.0.0.1:8443
  tls: {cert: tls/cert.pem, key: tls/key.pem}
  trusted_proxies: [10.0.0.0/8]
  jwt: {jwks: "https://id.example/jwks.json", issuer: "https://id.example", audience: shop}
  cors: {origins: ["https://shop.example"]}
  upstreams:
    payment:
      url: https://127.0.0.1:9001
      guard: payment
      health: /healthz
      host: pay.example.com
      tls: {ca: ca.pem, cert: client.pem, key: client.key, server_name: pay.example.com}
    inventory: {url: "http://127.0.0.1:9003", guard: inventory}
    search:
      urls: ["https://search-1.example", "https://search-2.example"]
      resolve: 30s
      headers: {Authorization: "Bearer ${SEARCH_TOKEN:-none}"}
      path: /v2/search
      forwarded: false
      protocol: http1
      idle_timeout: 10s
  routes:
    - match: POST /pay/{id}
      guard: checkout
      priority: critical
      idempotent: true
      failover_on_limited: true
      to: [payment, inventory]
      fallback:
        - when: [open, full]
          status: 202
          headers: {Content-Type: application/json}
          body: '{"queued": true}'
        - file: sorry.html
    - {match: /search/, strip_prefix: /search, to: [search], fallback: [{last_good: 10m, shared: true}]}

decide:
  listen: 127.0.0.1:8082
  allow: [10.0.0.0/8]
  trusted_proxies: [10.1.0.0/16]
  jwt: {jwks: "https://id.example/jwks.json", issuer: "https://id.example", audience: shop}
  cors: {origins: ["https://shop.example"]}
  routes: [{match: /api/, guard: checkout}]
  envoy: [{domain: edge, descriptor: [generic_key=api, remote_address], guard: checkout, replaces: [inventory]}]
