const download = Buffer.alloc(8 << 20);

// compute counts CPU time, so that the work stays the same when another process takes the core.
function compute(ms) {
  for (const start = process.cpuUsage(); ; ) {
    const used = process.cpuUsage(start);
    if (used.user + used.system >= ms * 1000) return;
  }
}

const waits = { "/item": () => 5, "/page": () => 200 + 200 * Math.random(), "/report": () => 2000 };

require("http").createServer((req, res) => {
  const url = new URL(req.url, "http://app");
  req.resume().on("end", () => {
    if (url.pathname === "/download") return res.end(download);
    if (url.pathname in waits) return setTimeout(() => res.end("ok"), waits[url.pathname]());
    compute(Number(url.searchParams.get("compute")));
    res.end("ok");
  });
}).listen({ host: "127.0.0.1", port: process.argv[2], backlog: 4096 });
