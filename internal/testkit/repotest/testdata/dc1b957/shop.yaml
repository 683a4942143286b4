limits:
  plan: {rate: 6/30d, algorithm: fixed-window, by: header.X-API-Key, scope: fleet}
  visits: {rate: 50/day, algorithm: sliding-window, by: ip, scope: fleet}
switches: {reviews: {}, coupons: {}, banners: {}}
guards:
  api: {limits: [plan, visits]}
  pay: {timeout: 2s, breaker: {}}
  stock: {breaker: {consecutive: 2, open_for: 100ms, max_open_for: 100ms}}
proxy:
  listen: 127.0.0.1:33321
  upstreams: {app: {url: "http://127.0.0.1:43331"}}
  routes:
    - {match: "GET /items/{id}", guard: api, to: [app]}
    - {match: /stock, guard: stock, to: [app]}
