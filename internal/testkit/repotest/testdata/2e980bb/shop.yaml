limits:
  plan:
    rate: 3/month
    zone: Europe/Paris
    by: header.X-API-Key
    scope: fleet
    tiers: {by: header.X-Plan, rates: {pro: 10/month}}
  tokens:
    rate: 1000/day
    algorithm: sliding-window
    by: [header.X-API-Key, path.model]
    scope: fleet
    cost: 100
    settle: json.usage.total_tokens
  visits: {rate: 50/day, by: ip, scope: fleet}
switches: {reviews: {}, coupons: {}, banners: {}}
guards:
  api: {limits: [plan, visits]}
  chat: {limits: [tokens]}
  pay: {timeout: 2s, breaker: {by: host, consecutive: 2, open_for: 1m}}
  stock: {breaker: {consecutive: 2, open_for: 100ms, max_open_for: 100ms}}
  reviews: {switch: reviews}
proxy:
  listen: 127.0.0.1:49121
  trusted_proxies: [127.0.0.1]
  upstreams: {app: {url: "http://127.0.0.1:37949"}}
  routes:
    - {match: "GET /items/{id}", guard: api, to: [app]}
    - {match: "POST /chat/{model}", guard: chat, to: [app]}
    - {match: /pay, guard: pay, to: [app]}
    - {match: /stock, guard: stock, to: [app]}
    - {match: /reviews, guard: reviews, to: [app], fallback: [{status: 200, body: "[]"}]}
